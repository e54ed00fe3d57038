"""Whether a metric's events carry values that can be added up."""

from collections.abc import Iterator

from allocator.stats.results import Fault
from allocator.stats.sums import Metric, Values
from allocator.stats.wording import names

# So many events of one variant, and no value among them, are no chance.
_TELLING_EVENTS = 20


def fault_in(metric: Metric, values: Values) -> Fault | None:
    if metric.currency is None and len(values.currencies) > 1:
        return "mixed_currencies"
    if values.other_currency and not values.with_value.any():
        return "mixed_currencies"
    if values.without_value.any() and not values.with_value.any():
        return "missing_values"
    if ((values.without_value >= _TELLING_EVENTS) & (values.with_value == 0)).any():
        return "missing_values"
    return None


def cause_of(metric: Metric, values: Values) -> str:
    """For a metric that is withheld: what is wrong, and what to do."""
    if metric.withheld == "missing_values":
        return (
            f"events of {metric.key} carry no value ({values.without_value.sum():,.0f}), so send each amount "
            "in the field value; to count the events themselves, a metric needs type: count"
        )
    if metric.currency:
        return (
            f"no event of {metric.key} is in its currency, {metric.currency}, so convert them before they "
            f"are sent (they name {names(values.currencies)})"
        )
    return f"the events of {metric.key} mix {names(values.currencies)}, so give the metric a currency"


def notes_on(metric: Metric, values: Values) -> Iterator[str]:
    if metric.withheld:
        yield f"{metric.key} is withheld: {cause_of(metric, values)}."
        return
    if lacking := values.without_value.sum():
        yield f"Events of {metric.key} that have no value ({lacking:,.0f}) add nothing to it."
    if values.negative:
        yield (
            f"Events of {metric.key} with a negative value ({values.negative:,}) count like any other. "
            "If they are refunds, leave them out with where: {value: {gte: 0}}."
        )
    if values.other_currency:
        others = [code for code in values.currencies if code != metric.currency] or ["another currency"]
        yield (
            f"{metric.key} adds up {metric.currency} alone, and leaves out the events in {names(others)} "
            f"({values.other_currency:,})."
        )
