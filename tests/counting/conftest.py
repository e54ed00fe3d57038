import pytest

from allocator.counting.duck.engine import DuckEngine
from allocator.counting.metrics import metric_table


@pytest.fixture
def new_engine(tmp_path):
    engines = []

    def new(catalog, kept_since=0, folder=None):
        engines.append(engine := DuckEngine(tmp_path / (folder or str(len(engines))), 256 << 20))
        engine.define(metric_table(catalog.values(), kept_since))
        return engine

    yield new
    for engine in engines:
        engine.close()
