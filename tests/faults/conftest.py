import pytest

from loadtest.faults.rig import Rig


@pytest.fixture(scope="module")
def survive(tmp_path_factory):
    """Run a short trial of a fault. Faults in a row that need one shape share its servers."""
    running = {}

    def close():
        while running:
            running.popitem()[1].stack.close()

    def trial(fault):
        try:
            if fault.shape not in running:
                close()
                running[fault.shape] = Rig(tmp_path_factory.mktemp("rig"), amount=60, patient=False)
                fault.shape(running[fault.shape])
            return running[fault.shape].trial(fault)
        except BaseException:
            close()
            raise

    yield trial
    close()
