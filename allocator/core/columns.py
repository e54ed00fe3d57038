"""The names of the columns in an export and in the log."""

EXPORT_COLUMNS = ("user_id", "variant", "reason", "epoch", "propensity", "enrolled_at")
LOG_COLUMNS = (
    "timestamp", "experiment", "user_id", "variant", "reason", "enrolled", "propensity", "epoch",
    "assignment_id", "shadow_variant", "phase",
)  # fmt: skip

# What every report can be split by: the UTC day of enrolment.
DAY = "day"


def per_column(metric: str) -> str:
    """A ratio's denominator. The metric's own column has its numerator."""
    return f"{metric}_per"


def before_column(column: str) -> str:
    """The same total, over one window before enrolment."""
    return f"{column}_before"
