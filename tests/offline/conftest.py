import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from allocator.cli.main import app


@pytest.fixture
def analyze(tmp_path):
    """Runs the command on a file's text, bytes or table, or on several of those by name."""

    def write(path, content):
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, pa.Table):
            (pyarrow.parquet.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(
                content, path
            )
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def run(
        content, options="--variant variant --metric bought --metric spend", name="test.csv", as_json=True
    ):
        files = content if isinstance(content, dict) else {name: content}
        paths = [write(tmp_path / name, content) for name, content in files.items()]
        arguments = ["analyze", *paths, *options.split(), *["--json"] * as_json]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if as_json else result.stdout

    return run
