"""Writes reference.md from the docstrings and the fields of the public names."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import nnframe
from nnframe.autodiff import supported
from nnframe.component import Component, FolderOrName, docstrings
from nnframe.component.convert import options
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.run import Run
from nnframe.gradcheck.report import Finding, Report

PAGE = Path(__file__).with_name("reference.md")
SECTIONS = {
    "Experiments": ["experiments"],
    "Datasets": ["datasets"],
    "Transforms": ["transforms"],
    "Models": ["model", "predictor", "parameter", "backends"],
    "Layers": ["layers", "pretrained", "stop_gradient"],
    "Costs and metrics": ["costs", "Metric"],
    "Learning rules and schedules": ["rules"],
    "Initializers": ["initializers"],
    "Constraints": ["constraints"],
    "The gradient check": ["gradcheck"],
    "Errors": ["errors"],
    "nnframe.metrics": ["metrics"],
    "nnframe.testing": ["testing"],
    "nnframe.sklearn": ["sklearn"],
    "nnframe.export": ["export"],
}
# Users meet these, but never import them.
HANDED_BACK = [Result, SweepResult, Run, Report, Finding]
INTRODUCTION = """\
# Reference

`python docs/make_reference.py` makes this page from the docstrings. Import a name from `nnframe`,
unless its section is named after another module. You do not import the classes that experiments
hand you: they return them, or pass them to your code.

A component's fields are its constructor's arguments and, unless marked as in Python only, its keys
in an [experiment file](experiments.md). Each also has `get_config()` and `from_config(config)`.
"""
DIFFERENTIABLE = """\
## Differentiable functions

A layer or a cost with a [derived gradient](derived-gradients.md) may use these on traced arrays.
Plain results are integers, booleans or shapes, and so have no gradient."""


def page() -> str:
    sections = {title: _public(modules) for title, modules in SECTIONS.items()}
    public = [thing for things in sections.values() for thing in things]
    sections["What experiments hand you"] = HANDED_BACK
    parts = [INTRODUCTION.strip()]
    for title, things in sections.items():
        parts += [f"## {title}", ", ".join(map(_link, things))]
        for thing in things:
            parts += _entry(thing, public)
    parts.append(DIFFERENTIABLE)
    for group, names in supported().items():
        parts.append(f"**{group}:** " + ", ".join(f"`{name}`" for name in names))
    return "\n\n".join(filter(None, parts)) + "\n"


def _public(modules: list[str]) -> list[Any]:
    """Each base class, then those that derive from it. A lone name may stand among the modules."""
    things = []
    for found in (getattr(nnframe, name) for name in modules):
        things += [getattr(found, n) for n in found.__all__] if inspect.ismodule(found) else [found]

    def place(thing: Any) -> list[str]:
        lineage = getattr(thing, "__mro__", [thing])
        return [each.__name__.lower() for each in reversed(lineage) if each in things]

    return sorted(things, key=place)


def _entry(thing: Any, public: list[Any]) -> Iterator[str]:
    yield f"### {thing.__name__}"
    made_by_users = thing in public and Exception not in getattr(thing, "__mro__", ())
    if made_by_users:
        yield f"`{_call(thing)}`"
    yield from _paragraphs(docstrings.prose(thing))
    if not isinstance(thing, type):
        yield _arguments(thing)
        return
    base = next((each for each in thing.__mro__[1:] if each in public), None)
    yield f"Derives from {_link(base)}." if base else ""
    yield (
        _fields(thing, base)
        if made_by_users and dataclasses.is_dataclass(thing)
        else _arguments(thing)
    )
    yield "\n".join(_methods(thing, base))


def _paragraphs(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        is_code = paragraph.startswith(" ") or not re.search(r"[.:?]\)?$", paragraph)
        yield (
            f"```text\n{textwrap.dedent(paragraph)}\n```"
            if paragraph and is_code
            else _text(paragraph)
        )


def _text(text: str) -> str:
    """Outside `code`, Markdown would take a formula's stars for emphasis."""
    return re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", text)


def _fields(cls: type, base: type | None) -> str:
    """Those that are not just as its base has them."""
    inherited = _field_rows(base) if dataclasses.is_dataclass(base) else []
    rows = [row for row in _field_rows(cls) if row not in inherited]
    rows = [("field", "takes", "default", "meaning"), ("---",) * 4, *rows] if rows else []
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)


def _field_rows(cls: Any) -> list[tuple[str, ...]]:
    notes, hints = docstrings.entries(cls), get_type_hints(cls, include_extras=True)
    fields = {f.name: f for f in sorted(dataclasses.fields(cls), key=lambda f: bool(f.kw_only))}
    return [
        (f"`{name}`", _kind(hints[name]), _default(field), _text(notes.get(name, "")))
        for name, field in fields.items()
        if field.init
    ]


def _kind(kind: Any) -> str:
    origin, args = get_origin(kind) or kind, get_args(kind)
    if len(options(kind)) > 1:
        return " or ".join(_kind(each) for each in options(kind) if each is not type(None))
    if kind == FolderOrName:
        return "folder or name"
    if origin is Annotated:
        return _kind(args[0]) if callable(args[1]) else f"{_kind(args[0])} in {args[1]}"
    if origin is Literal:
        return " or ".join(f"`{arg}`" for arg in args)
    if origin in (list, tuple, dict) and args:
        return f"{origin.__name__}[{', '.join(map(_kind, args))}]"
    return "..." if kind is ... else getattr(origin, "__name__", str(origin))


def _default(field: dataclasses.Field) -> str:
    if (factory := field.default_factory) is not dataclasses.MISSING:
        return f"`{factory.__name__}()`" if isinstance(factory(), Component) else f"`{factory()}`"
    return "required" if field.default is dataclasses.MISSING else f"`{field.default}`"


def _arguments(thing: Any, indent: str = "") -> str:
    return "\n".join(f"{indent}- `{n}`: {text}" for n, text in docstrings.entries(thing).items())


def _methods(cls: type, base: type | None) -> Iterator[str]:
    """Those of nnframe's that have a docstring, and that its base does not already list."""
    owners = [each for each in cls.__mro__ if each.__module__.startswith("nnframe.")]
    for owner in owners:
        for name, member in vars(owner).items():
            function = getattr(member, "__func__", member)
            listed = inspect.isfunction(function) or inspect.isdatadescriptor(member)
            listed &= owner not in (Component, *getattr(base, "__mro__", ()))
            listed &= inspect.getattr_static(cls, name) is member and not name.startswith("_")
            listed &= not hasattr(
                getattr(member, "fget", getattr(member, "func", member)), "is_internal"
            )
            if listed and (text := docstrings.prose(function)) and not issubclass(cls, tuple):
                title = _call(function) if callable(function) else name
                yield f"- `{title}`: {_text(' '.join(text.split()))}"
                yield from filter(None, [_arguments(function, "  ")])


def _call(thing: Any) -> str:
    """How to call it. For a dataclass, the table that follows gives the rest."""
    signature = inspect.signature(thing.__init__ if isinstance(thing, type) else thing)
    parameters = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
    if dataclasses.is_dataclass(thing):
        names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        return f"{thing.__name__}({', '.join(names + ['...'] * (len(names) < len(parameters)))})"
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return f"{thing.__name__}{inspect.Signature(bare)}"


def _link(thing: Any) -> str:
    return f"[{thing.__name__}](#{thing.__name__.lower()})"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
