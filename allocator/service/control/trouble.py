"""An error in one experiment's update: it stays with that experiment, and is told."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from allocator.core.errors import Refusal

_CAUSE_CHARACTERS = 200
_log = logging.getLogger(__name__)


class UpdateFailed(Exception):
    """Its text says what was not done, and why."""


@contextmanager
def failing_as(consequence: str) -> Iterator[None]:
    try:
        yield
    except UpdateFailed:
        raise
    except Exception as error:
        cause = error.detail if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
        cause = cause.partition("\n")[0][:_CAUSE_CHARACTERS].rstrip(".")
        raise UpdateFailed(f"{consequence} ({cause})") from error


class Trouble:
    """How one job, done again and again, is faring. A lone failure may be Redis's hiccup: the second in a
    row is told."""

    def __init__(self, experiment: str, told: str | None) -> None:
        """`told` is what an earlier updater said, which stands until the job works."""
        self.told = told
        self._experiment = experiment
        self._is_failing = bool(told)
        self._is_logged = False

    def failed(self, failure: UpdateFailed) -> None:
        if not self._is_logged:
            cause = None if isinstance(failure.__cause__, Refusal) else failure.__cause__
            _log.error("Cannot update %s: %s.", self._experiment, failure, exc_info=cause)
        if self._is_failing:
            self.told = str(failure)
        self._is_failing = self._is_logged = True

    def worked(self) -> None:
        if self.told and self._is_logged:
            _log.warning("Updating %s works again.", self._experiment)
        self.told, self._is_failing, self._is_logged = None, False, False
