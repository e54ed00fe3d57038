"""`python -m loadtest.faults [names]`: each fault under traffic, on fresh servers.

The `s3_` faults need SeaweedFS's `weed` on PATH or in TEST_WEED, and those on a full disk the right to mount.
"""

import argparse
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from loadtest.faults import counting, failovers, losses, outages, processes, replicas, steering, storage  # noqa: F401 (they register)
from loadtest.faults.rig import FAULTS, Rig

_LONGEST_WAIT = 0.25
_COLUMNS = ("answers", "events", "fallback", "cut", "unlogged", "redrawn", "wait ms")


def run(name, amount):
    fault = FAULTS[name]
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
    try:
        with Rig(folder, amount) as rig:
            fault.shape(rig)
            result = rig.trial(fault)
    except Exception:
        traceback.print_exc()
        print(f"{name:35} FAILED: its servers' files are in {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    passed = result.longest_wait <= _LONGEST_WAIT and not rig.late
    figures = "".join(f"{figure:10,.0f}" for figure in (*result[:-1], 1000 * result.longest_wait))
    notes = "".join(f"; {note}" for note in rig.notes)
    print(f"{name:35}{figures}  {'ok' if passed else 'TOO SLOW'}{notes}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Faults: {', '.join(FAULTS)}.")
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--amount", type=int, default=1_000, help="answers before, during and after a fault")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FAULTS]:
        parser.error(f"no fault is named {unknown[0]}; --help lists them")
    print(f"{'fault':35}{''.join(f'{column:>10}' for column in _COLUMNS)}", flush=True)
    failed = [name for name in options.names or FAULTS if not run(name, options.amount)]
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


main()
