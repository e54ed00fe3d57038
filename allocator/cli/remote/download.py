"""Rows from a node, to a file, a pipe or the screen."""

import os
import shutil
import sys
from http.client import HTTPResponse
from pathlib import Path

from allocator.cli.terminal import say
from allocator.core.errors import Invalid


def write_rows(response: HTTPResponse, output: Path | None) -> None:
    if output:
        _write_file(response, output)
    elif sys.stdout.isatty():
        for line in response:
            say(line.decode().removesuffix("\n"))
    else:
        shutil.copyfileobj(response, sys.stdout.buffer)


def _write_file(response: HTTPResponse, output: Path) -> None:
    """Part of an export would pass for the whole, so the file gets its name only when complete."""
    # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
    in_place = output.exists() and not output.is_file()
    final = output if in_place else output.resolve()
    partial = final if in_place else final.with_name(f".{final.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(response, file)
        if not in_place:
            partial.replace(final)
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise Invalid(f"{output} cannot be written: {error.strerror}.") from None
    finally:
        if not in_place and partial.exists():
            partial.unlink()
