"""What docstrings say about a class and its fields, for the schema and the reference."""

import dataclasses
import inspect
import re
from typing import Any

SECTION = re.compile(r"^(?:Attributes|Args):\n((?:    .*\n?)+)", re.MULTILINE)
ENTRY = re.compile(r"^    (\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)


def prose(thing: Any) -> str:
    """Its own docstring, without the sections that describe fields or arguments."""
    return SECTION.sub("", _own(thing)).strip()


def entries(thing: Any) -> dict[str, str]:
    """What those sections say of each name. A class inherits what it does not say itself."""
    sources = reversed(thing.__mro__) if isinstance(thing, type) else [thing]
    return {
        name: " ".join(text.split())
        for source in sources
        for section in SECTION.findall(_own(source))
        for name, text in ENTRY.findall(section)
    }


def _own(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    made_by_dataclass = dataclasses.is_dataclass(thing) and re.match(r"\w+\(.*\)$", text)
    return "" if made_by_dataclass else text
