"""A quicker start and end, for commands whose libraries take as long to load as their work does."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder

# Each is read when its library loads. Arrow's own allocator takes much fresh memory for each thread,
# and OpenBLAS's threads spin while they wait for work that never comes.
_SETTINGS = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


class _WithoutPandas(MetaPathFinder):
    """Arrow imports pandas wherever it is installed, only to ask whether a list is a Series."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


@contextmanager
def lean() -> Iterator[None]:
    """The work is on arrays, which need no collector: it would only walk the libraries' own objects."""
    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    unset = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    os.environ.update(unset)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        atexit.register(gc.freeze)
        sys.meta_path.remove(finder)
        for name in unset:
            del os.environ[name]
