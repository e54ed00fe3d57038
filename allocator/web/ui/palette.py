"""Which variant gets which of the style sheet's colours."""

from allocator.core.experiment import CONTROL, Experiment

COLOURS = 8
OTHERS = "others"


def colours_of(experiment: Experiment) -> dict[str, str]:
    """By variant, in slot order. Nobody can tell fifty colours apart, so only the heaviest get their own."""
    treatments = sorted(range(1, len(experiment.slots)), key=lambda slot: -experiment.epoch.weight(slot))
    own = {slot: f"v{at}" for at, slot in enumerate([CONTROL, *sorted(treatments[: COLOURS - 1])])}
    return {slot.key: own.get(at, OTHERS) for at, slot in enumerate(experiment.slots)}
