"""Counting, beside its targets and the release: `python -m loadtest.counting [NAME ...] [--scale 1]`."""

import argparse
import sys
import tempfile
from pathlib import Path

from loadtest import costs, history, waits
from loadtest.rig import ROLES
from loadtest.table import Profile, Row, print_profiles, print_rows
from tests.harness.release import Release

_MEASUREMENTS = {
    "event": costs.event,
    "history": history.history,
    "storing": costs.storing,
    "fresh": waits.fresh,
    "export": waits.export,
    "idle": costs.idle,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default: {', '.join(_MEASUREMENTS)}")
    parser.add_argument("--scale", type=float, default=1, help="of sizes and times; the targets are for 1")
    options = parser.parse_args()
    if unknown := set(options.names) - _MEASUREMENTS.keys():
        parser.error(f"no such measurement: {', '.join(unknown)}")
    if not options.scale > 0:
        parser.error("--scale must be above 0")
    found: list[Row | Profile] = []
    with tempfile.TemporaryDirectory() as folder:
        release = Release(Path(folder))
        try:
            for name in options.names or _MEASUREMENTS:
                print(f"Measuring {name}...", file=sys.stderr, flush=True)
                found += _MEASUREMENTS[name](options.scale, release.serve)
        finally:
            # A failure does not take the earlier figures with it.
            print_profiles([one for one in found if isinstance(one, Profile)], (*ROLES, "serve"))
            status = print_rows([one for one in found if isinstance(one, Row)])
    return status


if __name__ == "__main__":
    sys.exit(main())
