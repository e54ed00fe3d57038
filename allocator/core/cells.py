"""Where an enrolment is counted, and where the ledger keeps it."""

from enum import IntEnum
from typing import NamedTuple, Self

PhaseId = tuple[str, int]  # the experiment's generation, and the phase's id


class Group(IntEnum):
    COMPARED = 0
    BEYOND_PLAN = 1  # compared too, but enrolled after `planned_users` was met
    HOLDOUT = 2
    RANDOM = 3


class Cell(NamedTuple):
    group: int
    slot: int
    epoch: int

    def pack(self) -> bytes:
        return bytes((self.group, self.slot)) + self.epoch.to_bytes(3)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(packed[0], packed[1], int.from_bytes(packed[2:]))


class Book(NamedTuple):
    """One set of enrolments: a phase's, or one period's where units do not last."""

    generation: str
    phase: int
    period: int = 0
    expires_at: int = 0  # never, if 0
