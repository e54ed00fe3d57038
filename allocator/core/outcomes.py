"""The outcomes that one state of an experiment can give."""

from msgspec.structs import replace

from allocator.core.cells import Book, Cell, Group
from allocator.core.experiment import CONTROL, Epoch, Experiment, PhaseName
from allocator.core.outcome import Entry, Needs, Outcome


class Outcomes:
    def __init__(self, experiment: Experiment, phase: PhaseName | None, book: Book | None) -> None:
        self._experiment = experiment
        self._phase = phase
        self._book = book
        self._per_request = experiment.definition.unit == "request"

    def unenrolled(
        self,
        reason: str,
        slot: int = CONTROL,
        propensity: float | None = None,
        epoch: int | None = None,
        needs: Needs = Needs.NOTHING,
    ) -> Outcome:
        return self._build(reason, slot, propensity, epoch, None, needs)

    def enrolled(self, reason: str, cell: Cell, propensity: float, needs: Needs = Needs.NOTHING) -> Outcome:
        return self._build(reason, cell.slot, propensity, cell.epoch, cell, needs)

    def drawn(self, cell: Cell, epoch: Epoch, needs: Needs = Needs.NOTHING) -> Outcome:
        """A live enrolment, with the reason and the propensity that it had in its epoch."""
        if cell.group == Group.RANDOM:
            return self.enrolled("random", cell, 1 / len(epoch.drawn), needs)
        return self.enrolled(self._experiment.definition.strategy, cell, epoch.weight(cell.slot), needs)

    def redrawn(self, withdrawn: Outcome, slot: int) -> Outcome:
        """In place of a variant that is withdrawn. It enrols nobody, but still claims that variant's cell."""
        served = self.unenrolled(withdrawn.entry.reason, slot)
        return Outcome(replace(served.entry, cell=withdrawn.entry.cell), served.payload, Needs.CLAIM)

    def _build(
        self,
        reason: str,
        slot: int,
        propensity: float | None,
        epoch: int | None,
        cell: Cell | None,
        needs: Needs,
    ) -> Outcome:
        experiment = self._experiment
        shadow = reason == "shadow"
        served = experiment.slots[CONTROL if shadow else slot]
        entry = Entry(
            experiment=experiment.key,
            generation=experiment.generation,
            phase=self._phase,
            variant=served.key,
            reason=reason,
            enrolled=cell is not None,
            propensity=propensity,
            epoch=epoch,
            shadow_variant=experiment.slots[slot].key if shadow else None,
            book=self._book if cell else None,
            cell=cell.pack() if cell else None,
        )
        secret = bytes.fromhex(experiment.secret) if self._per_request and cell else b""
        return Outcome(entry, served.payload, needs, secret)
