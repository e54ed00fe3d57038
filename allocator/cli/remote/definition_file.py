"""Reading an experiment's file as its author meant it.

YAML guesses a value's type from its looks, so that `no` is false, `010` is 8 and `1.10` is 1.1. Here the
field decides: where a definition takes text, the value is the text that was typed. Only a payload may be
anything, and there a value that can be read two ways is refused.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from allocator.core import limits
from allocator.core.definition import Definition
from allocator.core.errors import Invalid
from allocator.core.ids import quoted

Schema = dict[str, Any]

_BOOLEANS = {"true": True, "false": False}
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[0-9]{1,3}(_[0-9]{3})+")
_PADDED = re.compile(r"[-+]?0[0-9]+|\+[0-9]+")
_TAG = "tag:yaml.org,2002:"


def read_definition(path: Path) -> dict[str, Any]:
    try:
        written = path.read_bytes()
        content = _from_json(written) if path.suffix.lower() == ".json" else _Yaml().read(written)
    except OSError as error:
        raise Invalid(f"it cannot be read ({error.strerror}).") from None
    except RecursionError:
        raise Invalid("it is nested too deeply, or an alias refers to itself.") from None
    if not isinstance(content, dict):
        raise Invalid("it must hold one experiment, as fields such as `variants:`.")
    return content


def _from_json(written: bytes) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise Invalid(f"{quoted(name)} is given twice.")
        return dict(pairs)

    try:
        return json.loads(written, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise Invalid(f"line {error.lineno} is not valid JSON ({error.msg}).") from None
    except UnicodeDecodeError:
        raise Invalid("it is not UTF-8 text: save it as UTF-8.") from None


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Tag an unquoted value as undecided, unless it is null or a merge."""
        tag = super().resolve(kind, value, implicit)
        undecided = kind is yaml.ScalarNode and implicit[0] and tag not in (f"{_TAG}null", f"{_TAG}merge")
        return "?" if undecided else tag


class _Yaml:
    def __init__(self) -> None:
        self._schema = Definition.model_json_schema()
        self._schema["properties"] |= {"key": {"type": "string"}, "note": {"type": "string"}}
        self._values = 0
        self._merged: set[yaml.Node] = set()

    def read(self, written: bytes) -> Any:
        try:
            documents = [one for one in yaml.compose_all(written, _Loader) if one.tag != f"{_TAG}null"]
            if len(documents) > 1:
                raise _at(documents[1], "a second document begins: keep each experiment in its own file.")
            return self._value(documents[0], self._schema) if documents else None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            if "'\\t'" in str(error.problem):
                raise Invalid(f"line {line} has a tab, where YAML allows only spaces.") from None
            advice = "check its indentation, and quote text that holds punctuation"
            if "\xa0".encode() in written:
                advice = "the file has no-break spaces, as text copied from a web page may"
            raise Invalid(f"line {line} is not valid YAML ({error.problem}): {advice}.") from None
        except yaml.YAMLError:
            raise Invalid("it is not UTF-8 text, or holds control characters: save it as UTF-8.") from None

    def _value(self, node: yaml.Node, schema: Schema) -> Any:
        self._values += 1
        if self._values > limits.DEFINITION_BYTES // 2:
            raise Invalid(f"with its aliases written out, it is longer than {limits.DEFINITION_BYTES} bytes.")
        if node.tag not in ("?", *(_TAG + name for name in ("str", "null", "seq", "map"))):
            raise _at(node, f"the tag {quoted(node.tag)} is not supported: remove it, or quote the value.")
        forms = {form["type"]: form for form in self._forms(schema) if form.get("type", "null") != "null"}
        items = forms.get("array", {}).get("items", {})
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, items) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            fields = forms.get("object", {})
            named, others = fields.get("properties", {}), fields.get("additionalProperties")
            if not isinstance(others, dict):
                # Beside named fields, another is unknown, and the definition will say so.
                others = {"type": "string"} if named else {}
            return {name: self._value(item, named.get(name, others)) for name, item in self._fields(node)}
        # Some lists may be written as their one item, as in `not: NO`.
        return self._value(node, items) if items else _scalar(node, set(forms))

    def _forms(self, schema: Schema) -> Iterator[Schema]:
        """Those that a field's value may take."""
        if "$ref" in schema:
            yield self._schema["$defs"][schema["$ref"].rpartition("/")[2]]
        elif choices := schema.get("anyOf") or schema.get("oneOf"):
            for choice in choices:
                yield from self._forms(choice)
        else:
            yield schema

    def _fields(self, node: yaml.MappingNode) -> list[tuple[str, yaml.Node]]:
        if node not in self._merged:
            self._merged.add(node)
            seen = set()
            for name, value in node.value:
                if not isinstance(name, yaml.ScalarNode):
                    raise _at(name, "a field's name must be text: quote a value that begins with '{' or '['.")
                if name.value in seen:
                    raise _at(name, f"{quoted(name.value)} is given twice.")
                seen.add(name.value)
                if name.tag == f"{_TAG}merge":
                    for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                        if isinstance(source, yaml.MappingNode):
                            self._fields(source)
            SafeConstructor().flatten_mapping(node)
            # A field may override one that was merged in.
            node.value = list({name.value: (name, value) for name, value in node.value}.values())
        return [(name.value, value) for name, value in node.value]


def _scalar(node: yaml.Node, types: set[str]) -> Any:
    """`types` are the field's JSON types: none in a payload."""
    text: str = node.value
    word = text.lower()
    if node.tag == f"{_TAG}null":
        if not text and not types:
            raise _at(node, "a value is missing: write null, or quote text that begins with '#'.")
        return None
    if node.tag != "?" or types == {"string"}:
        return text
    if word in _BOOLEANS:
        return _BOOLEANS[word]
    if "string" in types:
        return text
    if word in _OLD_BOOLEANS:
        if types:
            return _OLD_BOOLEANS[word]
        raise _at(node, f'{text} can be read two ways: write {json.dumps(_OLD_BOOLEANS[word])} or "{text}".')
    if not types and _PADDED.fullmatch(text):
        raise _at(node, f'{text} can be read two ways: write {int(text)} or "{text}".')
    if _NUMBER.fullmatch(text) or _GROUPED.fullmatch(text):
        return float(text) if set(word) & set(".e") else int(text)
    return text


def _at(node: yaml.Node, problem: str) -> Invalid:
    return Invalid(f"on line {node.start_mark.line + 1}, {problem}")
