"""Reads YAML 1.2, and so JSON, into plain data that remembers its lines.

libyaml parses. The values are built here, since PyYAML's own are YAML 1.1 (`no` is false), let a repeated key
win silently, and put no bound on aliases or nesting.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from retinue.errors import DefinitionError, Place

MAX_BYTES = 20_000_000
MAX_DEPTH = 50
MAX_ALIASED = 5_000_000
MAX_TYPED_VALUES = 10_000
MAX_TYPED_ALIASED = 100_000

_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_RADIX = re.compile(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_SURROGATES = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DefinitionError(f"{path} is larger than {MAX_BYTES // 10**6} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DefinitionError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DefinitionError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


class BadText(DefinitionError):
    """Text that cannot be read as data. `line` and `problem` are the parts of its message."""

    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")
        self.line, self.problem = line, problem


@dataclass
class Source:
    path: Path
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def line_of(self, place: Place) -> int:
        """The line nearest to a place."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place, 1)

    def locate(self, error: DefinitionError) -> DefinitionError:
        """The same error, led by this file and the line of its place."""
        return DefinitionError(f"{self.path}:{self.line_of(error.place)}: {error}", error.place)


def read_source(path: Path) -> Source:
    return _parse(path, read_text(path), MAX_BYTES, MAX_ALIASED)


def read_typed(text: str) -> Source:
    """One definition from an editor. A tenant may have sent it, so its bounds are tighter than a file's."""
    return _parse(Path("text"), text, MAX_TYPED_VALUES, MAX_TYPED_ALIASED)


def _parse(path: Path, text: str, most_values: int, most_aliased: int) -> Source:
    try:
        if path.suffix.lower() == ".json":  # JSON writes an emoji as two escapes, which libyaml refuses.
            text = _SURROGATES.sub(lambda pair: pair[0] if len(pair[0]) == 2 else json.loads(f'"{pair[0]}"'), text)
        return _Builder(Source(path), text, most_values, most_aliased).build()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        within = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        hint = " Indent with spaces, not tabs." if "\t" in "".join(text.split("\n")[line - 1 : line]) else ""
        raise BadText(path, line, f"not valid YAML: {error.problem}{within}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadText(path, None, f"not valid YAML: {str(error).splitlines()[0]}.") from None


class _Builder:
    def __init__(self, source: Source, text: str, most_values: int, most_aliased: int) -> None:
        self.source, self.most_values, self.most_aliased = source, most_values, most_aliased
        self.next = yaml.CSafeLoader(text).get_event
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = self.size = self.aliased = self.deepest = 0

    def build(self) -> Source:
        self.next()
        if isinstance(self.next(), yaml.DocumentStartEvent):
            self.source.data = self.value(self.next(), ())
            self.next()
            if isinstance(extra := self.next(), yaml.DocumentStartEvent):
                raise self.refuse(extra, "a second document starts here, and the file may hold only one.")
        return self.source

    def refuse(self, event: Any, problem: str) -> DefinitionError:
        return BadText(self.source.path, event.start_mark.line + 1, problem)

    def value(self, event: Any, place: Place) -> Any:
        self.source.lines.setdefault(place, event.start_mark.line + 1)
        self.values += 1
        if self.values > self.most_values:
            raise self.refuse(event, f"there are more than {self.most_values:,} values.")
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, place)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self.refuse(event, f'tags such as "{event.tag}" are not supported.')
        size, deepest, self.deepest = self.size, self.deepest, 0
        self.reach(event, len(place))
        self.size += 10
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = event.value if event.style or event.tag else scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self.next(), yaml.SequenceEndEvent):
                value.append(self.value(item, (*place, len(value))))
        else:
            value = self.mapping(place)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size, self.deepest - len(place)
        self.deepest = max(deepest, self.deepest)
        return value

    def reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.refuse(event, f"values are nested more than {MAX_DEPTH} deep.")
        self.deepest = max(self.deepest, depth)

    def alias(self, event: Any, place: Place) -> Any:
        if event.anchor not in self.anchors:
            raise self.refuse(event, f'the alias "*{event.anchor}" does not follow a finished "&{event.anchor}".')
        value, size, height = self.anchors[event.anchor]
        self.reach(event, len(place) + height)
        self.size += size
        self.aliased += size
        if self.aliased > self.most_aliased:
            raise self.refuse(event, f"aliases expand to more than {self.most_aliased / 10**6:g} MB.")
        return value

    def mapping(self, place: Place) -> dict[str, Any]:
        found: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self.next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.refuse(event, "a key must be plain text. Put quotes round a value that starts with {{.")
            key = event.value
            if key in found:
                first = self.source.lines[*place, key]
                raise self.refuse(event, f'the key "{key}" is repeated; it was first given on line {first}.')
            self.source.lines[*place, key] = event.start_mark.line + 1  # type: ignore[union-attr]
            value = self.value(self.next(), (*place, key))
            if key != "<<" or event.style:
                found[key] = value
                continue
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise self.refuse(event, '"<<" merges only keys and values.')
                merged = other | merged
        return merged | found


def scalar(text: str) -> Any:
    """The value of unquoted text, by YAML 1.2's core schema."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _RADIX.fullmatch(text):
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) else text


def write_yaml(data: Any) -> str:
    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            # PyYAML would leave 1e3 or 0o7 bare, since they are not numbers in YAML 1.1.
            style = "|" if "\n" in data else None if isinstance(scalar(data), str) else '"'
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    Dumper.add_representer(str, Dumper.represent_str)
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
