"""YAML 1.2's core schema over PyYAML's parser, which on its own follows 1.1."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from nnframe.errors import Key, NNFrameError, brief, dotted

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 100_000  # Aliases count as what they expand to.
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels."

SCALARS: list[tuple[str, Callable[[str], Any]]] = [
    (r"|~|null|Null|NULL", lambda text: None),
    (r"true|True|TRUE|false|False|FALSE", lambda text: text[0] in "tT"),
    (r"[-+]?[0-9]{1,100}", int),
    (r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}", lambda text: int(text, 0)),
    (r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", float),
    (r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
]

# Web pages keep their layout with no-break spaces. One within a name or within quotes is meant.
QUOTED_OR_LAYOUT = re.compile(
    r"""((?<!\w)"(?:[^"\\\n]|\\.)*+"|(?<!\w)'[^'\n]*+')"""
    r"|(?:^|(?<=[:,\[{]))(?:[ \xa0]|-(?=[ \xa0]))++|(?<![ \xa0])[ \xa0]++(?=[#\]}\r]|$)",
    re.MULTILINE,
)


def scalar(text: str) -> Any:
    """What unquoted text stands for."""
    return next((read(text) for form, read in SCALARS if re.fullmatch(form, text)), text)


def parse(text: str, location: Callable[[int], str]) -> tuple[Any, dict[Key, int]]:
    """The data, and the line of each key. `location` formats a line number for messages."""
    if "\xa0" in text:
        text = QUOTED_OR_LAYOUT.sub(lambda found: found[1] or found[0].replace("\xa0", " "), text)
    events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    builder = Builder(events, location)
    try:
        return builder.document(), builder.lines
    except yaml.MarkedYAMLError as error:
        lines = text.splitlines() or [""]
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        line, begun = (min(marks[i].line, len(lines) - 1) for i in (0, -1))
        if fences := [i for i, text in enumerate(lines) if text.lstrip()[:3] in ("```", "~~~")]:
            line, problem = fences[0], "this line is a Markdown fence. Remove it and its partner."
        elif re.match(r"[ -]*\t", lines[line]):
            problem = "this line is indented with a tab, which YAML forbids. Use spaces."
        elif odd := [i for i in range(max(begun - 1, 0), line + 1) if "\xa0" in lines[i]]:
            line, problem = odd[0], "a no-break space stands here, as from a web page. Retype it."
        elif "nesting depth" in str(error.problem):  # libyaml looks ahead, and has its own limit.
            problem = TOO_DEEP
        else:
            context = f" {error.context} that starts on line {begun + 1}" if begun != line else ""
            problem = f"{error.problem}{context}. Check the indentation, brackets and quotes."
        raise NNFrameError(f"{location(line + 1)}: {problem}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        line = text.encode(errors="replace").count(b"\n", 0, getattr(error, "position", 0)) + 1
        raise NNFrameError(f"{location(line)}: this is not text. Is it a YAML file?") from error


class Builder:
    """Makes plain data from the parser's events, and stops as soon as a limit is passed."""

    def __init__(self, events: Iterator[Any], location: Callable[[int], str]) -> None:
        self.events, self.location = events, location
        self.lines: dict[Key, int] = {}
        self.anchors: dict[str, Any] = {}
        self.values = self.characters = 0

    def document(self) -> Any:
        data = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                if data is not None and self.value(next(self.events), ()) is not None:
                    raise self.error(event, (), "a second document starts here. Remove the '---'.")
                data = self.value(next(self.events), ()) if data is None else data
        return data

    def error(self, event: Any, key: Key, problem: str) -> NNFrameError:
        path = f"{dotted(key[:8])}: " if key else ""
        return NNFrameError(f"{self.location(_line(event))}: {path}{problem}")

    def count(self, event: Any, key: Key) -> None:
        self.values += 1
        if len(key) > MAX_DEPTH:
            raise self.error(event, key, TOO_DEEP)
        if self.values > MAX_VALUES:
            problem = f"more than the limit of {MAX_VALUES:,} values, with aliases expanded."
            raise self.error(event, key, problem)

    def count_text(self, data: Any, event: Any, key: Key) -> None:
        if isinstance(data, str):
            self.characters += len(data)
        if self.characters > MAX_BYTES:
            problem = f"more than the limit of {MAX_BYTES:,} bytes, with aliases expanded."
            raise self.error(event, key, problem)

    def value(self, event: Any, key: Key) -> Any:
        self.lines.setdefault(key, _line(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                problem = f"no complete &{event.anchor} stands before this alias."
                raise self.error(event, key, problem)
            return self.copy(self.anchors[event.anchor], event, key)
        self.count(event, key)
        if event.tag:
            raise self.error(event, key, f"tags ({event.tag}) are not allowed. Use `type: Name`.")
        if isinstance(event, yaml.ScalarEvent):
            data = event.value if event.style else scalar(event.value)
            self.count_text(data, event, key)
        elif isinstance(event, yaml.SequenceStartEvent):
            data = [self.value(item, (*key, i)) for i, item in enumerate(self.items())]
        else:
            data = self.mapping(key)
        if event.anchor:
            self.anchors[event.anchor] = data
        return data

    def items(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, key: Key) -> dict[Any, Any]:
        data: dict[Any, Any] = {}
        for event in self.items():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, key, "a key must be a plain name.")
            name = self.value(event, key)
            if name in data:
                problem = f"duplicate key {brief(name)}, first on line {self.lines[*key, name]}."
                raise self.error(event, key, f"{problem} Keep one of them.")
            self.lines[*key, name] = _line(event)
            data[name] = self.value(next(self.events), (*key, name))
        merged = data.get("<<")  # People still expect YAML 1.1's merge key.
        parts = merged if isinstance(merged, list) else [merged]
        if parts and all(isinstance(part, dict) for part in parts):
            del data["<<"]
            return dict(ChainMap(data, *parts))
        return data

    def copy(self, data: Any, event: Any, key: Key) -> Any:
        """An alias is a copy, so that an override changes one place only."""
        self.count(event, key)
        self.count_text(data, event, key)
        if isinstance(data, dict):
            for name in data:
                self.count_text(name, event, key)
            return {name: self.copy(item, event, (*key, name)) for name, item in data.items()}
        if isinstance(data, list):
            return [self.copy(item, event, (*key, i)) for i, item in enumerate(data)]
        return data


def _line(event: Any) -> int:
    return event.start_mark.line + 1


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if isinstance(scalar(text), str) else "'"
        if not text.isprintable():  # Unless it is escaped, a line break such as U+0085 is folded.
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


Dumper.add_representer(str, Dumper.represent_text)


def dump(data: Any) -> str:
    """Text that `parse` reads back as the same data. What passes a limit is refused."""
    text = yaml.dump(
        data, Dumper=Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )
    refusal = "This experiment is too large for its config.yaml to be read again"
    if len(text.encode()) > MAX_BYTES:
        raise NNFrameError(f"{refusal}: more than the limit of {MAX_BYTES:,} bytes.")
    parse(text, lambda line: refusal)
    return text
