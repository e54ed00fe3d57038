"""Every figure beside its target: `python -m loadtest.targets [PART ...] [--flagr BINARY]`."""

import argparse
import sys
from pathlib import Path

from loadtest import (
    analyzing,
    assigning,
    crowding,
    dimensions,
    growing,
    ingesting,
    offline,
    peers,
    segments,
    starting,
)
from loadtest.table import Row, print_rows


def main() -> int:
    parts = {
        "peers": lambda seconds: peers.compare(seconds, 3, options.flagr),
        "doors": assigning.doors,
        "inputs": assigning.inputs,
        "rules": assigning.rules,
        "dimensions": dimensions.dimensions,
        "segments": segments.segments,
        "batches": assigning.batches,
        "events": ingesting.events,
        "crowding": crowding.crowding,
        "users": growing.users,
        "epochs": growing.epochs,
        "experiments": growing.experiments,
        "starting": starting.starting,
        "offline": lambda _: [Row(*row) for row in offline.measure()],
        "analyzing": lambda _: list(analyzing.measure()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of: {', '.join(parts)}")
    parser.add_argument("--flagr", type=Path, help="the path of a Flagr binary")
    parser.add_argument("--seconds", type=int, default=3, help="of each run")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    rows = []
    for name in options.parts or parts:
        print(f"Measuring {name}...", file=sys.stderr, flush=True)
        rows += parts[name](options.seconds)
    return print_rows(rows)


if __name__ == "__main__":
    sys.exit(main())
