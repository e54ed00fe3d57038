"""A quicker start and end, for commands whose libraries take as long to load as their work does."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder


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
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        atexit.register(gc.freeze)
        sys.meta_path.remove(finder)
