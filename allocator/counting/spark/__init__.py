"""Counting on a Spark Connect server, which reads the archive itself. It needs the extra `spark`."""

import warnings

# Only Arrow tables are exchanged.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
