"""Every stated limit on input. Past one comes a quick refusal that names it."""

ID_BYTES = 256
NAME_CHARACTERS = 64
EVENT_NAME_CHARACTERS = 200
VARIANTS = 100
VARIANTS_EVER = 255  # a variant's id is one byte and is never reused
METRICS = 50
OVERRIDES = 1_000
ATTRIBUTES = 50
ATTRIBUTE_VALUES = 1_000
DIMENSIONS = 10
CONDITIONS = 10  # in one metric's `where`
AFFIXES = 20  # in one `starts_with` or `ends_with`
PAYLOAD_BYTES = 64 << 10
PAYLOAD_DEPTH = 32
DEFINITION_BYTES = 1 << 20

BATCH = 10_000
EVENTS = 500_000
VALUE = 1e9
PROPERTY_VALUES = 500  # in one list
PROPERTIES_BYTES = 16 << 10  # of those that one event keeps, as JSON
CURRENCY_CHARACTERS = 16

BODY_BYTES = 16 << 20
BODY_CONTAINERS = 1_000_000  # each `[` or `{` costs far more parsed than written
BODIES_BYTES = 1 << 30  # of all the bodies that one process is receiving, or that wait their turn
BODIES_MEMORY = 64 << 20  # the rest of those are on disk
HEAD_BYTES = 32 << 10
PIPELINE = 1_000
HEAD_SECONDS = 10
BODY_SECONDS = 60
TURN_SECONDS = 120
