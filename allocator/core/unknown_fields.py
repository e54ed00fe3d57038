"""The fields that a newer release has put in a definition. An edit here can neither change nor drop them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from allocator.core.definition import Definition
from allocator.core.fields import Part

Document = dict[str, Any]


class _Unknown(NamedTuple):
    """Those of the definition itself, of one of its sections, or of the item with this key in a list."""

    fields: Document
    section: str | None = None
    key: str | None = None

    def place_in(self, document: Document) -> Document | None:
        place = document.get(self.section) if self.section else document
        if self.key is not None and isinstance(place, list):
            place = next((one for one in place if isinstance(one, dict) and one.get("key") == self.key), None)
        return place if isinstance(place, dict) else None


def with_unknown_fields(edited: Definition, stored: Definition) -> Definition:
    """Those of a variant or a layer that the edit removes go with it."""
    unknowns = list(_unknowns(stored))
    if not unknowns:
        return edited
    document = edited.model_dump()
    for unknown in unknowns:
        if (place := unknown.place_in(document)) is not None:
            place.update(unknown.fields | place)
    return Definition.model_validate(document)


def drop_unknown_fields(sent: Document, stored: Definition) -> None:
    """Take out those that are sent back as they were read. Any other is left for `parse` to refuse."""
    for unknown in _unknowns(stored):
        place = unknown.place_in(sent) or {}
        for name, value in unknown.fields.items():
            if name in place and place[name] == value:
                del place[name]


def _unknowns(definition: Definition) -> Iterator[_Unknown]:
    if definition.model_extra:
        yield _Unknown(definition.model_extra)
    for section, value in definition:
        if isinstance(value, Part) and value.model_extra:
            yield _Unknown(value.model_extra, section)
    for section, items in (("variants", definition.variants), ("metrics", definition.metrics)):
        yield from (_Unknown(item.model_extra, section, item.key) for item in items if item.model_extra)
