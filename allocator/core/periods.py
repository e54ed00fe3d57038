"""The periods of an experiment that reshuffles."""

from typing import NamedTuple, Self

from allocator.core.cells import Book
from allocator.core.definition import Definition
from allocator.core.fields import seconds

_MINUTE, _WEEK = 60_000, 7 * 86_400_000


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
