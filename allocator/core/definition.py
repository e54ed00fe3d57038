"""An experiment as its owner writes it."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from allocator.core import limits
from allocator.core.columns import DAY, EXPORT_COLUMNS, LOG_COLUMNS, before_column, per_column
from allocator.core.conditions import AttributeValues
from allocator.core.defaults import DEFAULT_MARGIN
from allocator.core.errors import Invalid
from allocator.core.fields import Duration, Name, Part, Payload, Percent, Prose
from allocator.core.ids import id_bytes, quoted
from allocator.core.metric import Metric

# The admin API shows these beside a definition, and ignores them in one that is sent back.
READ_ONLY = ("key", "state", "version", "created_at", "updated_at", "allocation")


class Variant(Part):
    key: Name
    weight: float | None = Field(
        default=None, ge=0, le=1e9, description="Relative. By default, the others' mean."
    )
    payload: Payload = None


class Ramp(Part):
    stages: list[Percent] = Field(default=[5.0, 30.0, 50.0], min_length=1, max_length=50)
    hold: Duration | None = Field(default=None, description="Step up unaided after this long, when healthy.")


class Bandit(Part):
    update_every: Duration = "1m"
    min_users: int = Field(
        default=100, ge=0, le=10**9, description="Weights stay even until each variant has these."
    )
    floor: Percent | None = Field(
        default=None, description="By default, 20 divided by the number of variants."
    )
    prior: list[Annotated[float, Field(ge=0.001, le=1e9)]] = Field(
        default=[1.0, 1.0], min_length=2, max_length=2
    )


class Layer(Part):
    key: Name
    range: list[Percent] = Field(min_length=2, max_length=2)

    def overlaps(self, other: Self) -> bool:
        return self.key == other.key and self.range[0] < other.range[1] and other.range[0] < self.range[1]


class Analysis(Part):
    alpha: float = Field(default=0.05, ge=1e-6, le=0.5)
    margin: float = Field(default=DEFAULT_MARGIN, gt=0, le=100)
    planned_users: int | None = Field(default=None, ge=1, le=10**12)


class Definition(Part):
    description: Prose = ""
    strategy: Literal["split", "ramp", "bandit"] = "split"
    variants: list[Variant] = Field(max_length=limits.VARIANTS, json_schema_extra={"minItems": 2})
    metrics: list[Metric] = Field(default=[Metric(key="conversion")], min_length=1, max_length=limits.METRICS)
    dimensions: list[Name] = Field(
        default=[],
        max_length=limits.DIMENSIONS,
        description="Attributes that are logged, and that results can be split by.",
    )
    traffic: Percent = 100.0
    holdout: Percent = 0.0
    holdout_group: Name | None = None
    random_bucket: Percent = 0.0
    unit: Literal["user", "request"] = "user"
    reshuffle_every: Duration | None = None
    ramp: Ramp = Ramp()
    bandit: Bandit = Bandit()
    layer: Layer | None = None
    targeting: dict[Name, AttributeValues] = Field(default={}, max_length=limits.ATTRIBUTES)
    overrides: dict[str, Name] = Field(default={}, max_length=limits.OVERRIDES)
    analysis: Analysis = Analysis()
    salt: Annotated[str, Field(min_length=1, max_length=limits.ID_BYTES)] | None = None

    @property
    def control(self) -> str:
        return self.variants[0].key

    @property
    def shares(self) -> dict[str, float]:
        """Each variant's share of 1. A bandit starts even among those whose weight is not 0."""
        given = [variant.weight for variant in self.variants if variant.weight]
        usual = sum(given) / len(given) if given else 1.0
        weights = [usual if variant.weight is None else variant.weight for variant in self.variants]
        if self.strategy == "bandit":
            weights = [float(weight > 0) for weight in weights]
        total = sum(weights)
        return {variant.key: weight / total for variant, weight in zip(self.variants, weights, strict=True)}

    @property
    def floor(self) -> float:
        """The least share of 1 that a bandit gives a variant."""
        return 0.2 / self._drawn if self.bandit.floor is None else self.bandit.floor / 100

    @property
    def _drawn(self) -> int:
        return sum(variant.weight != 0 for variant in self.variants)

    @property
    def users_repeat(self) -> bool:
        """Whether one user can be enrolled many times."""
        return self.unit == "request" or self.reshuffle_every is not None

    def check_stage(self, percent: float, field: str) -> None:
        most = 100 * (1 - self.shares[self.control])
        if percent > most + 0.005:
            raise Invalid(
                f"{field} {percent:g} is above the treatments' total share, {most:.4g}: "
                "use ship to serve the winner to everyone, or give the treatments more weight."
            )

    @model_validator(mode="before")
    @classmethod
    def _null_sections_take_defaults(cls, data: Any) -> Any:
        # YAML reads a heading with nothing under it as null.
        sections = ("description", "ramp", "bandit", "analysis", "targeting", "overrides", "dimensions")
        if isinstance(data, dict):
            return {name: value for name, value in data.items() if value is not None or name not in sections}
        return data

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        self.check_together()
        return self

    def check_together(self) -> None:
        """The rules that tie one field to another."""
        self._check_variants()
        self._check_metrics()
        self._check_dimensions()
        self._check_strategy()
        if self.holdout + self.random_bucket > 100:
            raise Invalid("holdout and random_bucket add up to more than 100.")
        if self.unit == "request" and self.reshuffle_every:
            raise Invalid("reshuffle_every has no meaning with unit: request, which draws on every call.")
        if self.layer and self.layer.range[0] >= self.layer.range[1]:
            raise Invalid("layer.range must run from a lower percent to a higher one.")

    def _check_variants(self) -> None:
        keys = [variant.key for variant in self.variants]
        if len(keys) < 2:
            raise Invalid(
                "variants must list a control and at least one other: to end a test, ship or stop it."
            )
        _check_distinct("variants", keys)
        if not self._drawn:
            raise Invalid("variants need at least one weight above 0.")
        for user, variant in self.overrides.items():
            id_bytes(user, "An id in overrides")
            if variant not in keys:
                raise Invalid(f"overrides gives {quoted(user)} the unknown variant {quoted(variant)}.")

    def _check_metrics(self) -> None:
        _check_distinct("metrics", [metric.key for metric in self.metrics])
        denominators = {per_column(metric.key) for metric in self.metrics if metric.kind.is_ratio}
        taken = {*EXPORT_COLUMNS, *denominators, *map(before_column, denominators)}
        for index, metric in enumerate(self.metrics):
            metric.check_together(f"metrics[{index}]")
            if metric.key in taken:
                raise Invalid(
                    f"metrics[{index}].key {quoted(metric.key)} is taken by a column of the export."
                )

    def _check_dimensions(self) -> None:
        totals = [name for metric in self.metrics for name in (metric.key, per_column(metric.key))]
        taken = {*EXPORT_COLUMNS, *LOG_COLUMNS, *totals, *map(before_column, totals)}
        for index, name in enumerate(self.dimensions):
            field = f"dimensions[{index}], {quoted(name)},"
            if name == DAY:
                raise Invalid(f"{field} is taken: results can always be split by the day of enrolment.")
            if name in taken:
                raise Invalid(f"{field} is taken by a column of the log or the export.")
            if name in self.dimensions[:index]:
                raise Invalid(f"{field} is listed twice.")

    def _check_strategy(self) -> None:
        if self.strategy == "ramp":
            stages = self.ramp.stages
            if stages != sorted(set(stages)):
                raise Invalid("ramp.stages must rise from one to the next.")
            self.check_stage(stages[-1], "ramp.stages")
            if self.traffic != 100:
                raise Invalid("traffic does not apply to a ramp, whose stage says how many users enter.")
        if self.strategy == "bandit" and self.floor * self._drawn > 1 + 1e-9:
            raise Invalid(f"bandit.floor for {self._drawn} variants adds up to more than 100.")


def _check_distinct(field: str, keys: list[str]) -> None:
    key, count = Counter(keys).most_common(1)[0]
    if count > 1:
        raise Invalid(f"{field} use the key {quoted(key)} more than once.")
