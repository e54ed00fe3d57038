"""Where an enrolment is counted, and where the ledger keeps it."""

from enum import IntEnum
from typing import NamedTuple, Self

from allocator.core.definition import Definition
from allocator.core.fields import seconds

_MINUTE, _WEEK = 60_000, 7 * 86_400_000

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


class Periods(NamedTuple):
    """A phase cut into equal periods from its opening, in each of which units enrol afresh."""

    generation: str
    phase: int
    opened_at: int
    length: int  # 0 for a phase in one piece
    kept: int  # in the ledger, after a period's end

    @classmethod
    def of(cls, definition: Definition, generation: str, phase: int, opened_at: int) -> Self:
        if definition.reshuffle_every:
            length = 1000 * seconds(definition.reshuffle_every)
            return cls(generation, phase, opened_at, length, min(max(24 * length, _MINUTE), _WEEK))
        return cls(generation, phase, opened_at, 0, 0)

    def number(self, time: int) -> int:
        return max(time - self.opened_at, 0) // self.length if self.length else 0

    def end(self, number: int) -> int:
        return self.opened_at + (number + 1) * self.length if self.length else 0

    def book(self, number: int) -> Book:
        return Book(self.generation, self.phase, number, self.length and self.end(number) + self.kept)
