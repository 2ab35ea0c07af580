"""A component's fields, the ranges that they may have, and the built-in types by name."""

import dataclasses
import functools
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, TypeVar

from nnframe.errors import NNFrameError


class Range(NamedTuple):
    """In a field's annotation, it is checked and appears in the schema."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "[)"  # A square bracket includes that end.

    def admits(self, value: float) -> bool:
        above = value >= self.low if self.ends[0] == "[" else value > self.low
        below = value <= self.high if self.ends[1] == "]" else value < self.high
        return above and below

    def __str__(self) -> str:
        return f"{self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Fraction = Annotated[float, Range(0, 1)]
Percent = Annotated[float, Range(0, 100)]
NonNegativeFloat = Annotated[float, Range(0)]
PositiveFloat = Annotated[float, Range(0, ends="()")]
if TYPE_CHECKING:
    FolderOrName = str
else:  # It becomes the absolute path of the folder if there is one, and otherwise stays a name.
    FolderOrName = Annotated[Path, "a folder or a name"]


@dataclasses.dataclass(eq=False)
class HasFields:
    """What the reader and the writer need to know of a `Component`."""

    is_abstract: ClassVar[bool] = True
    default_type: ClassVar[str | None] = None  # An abstract class takes this for a missing `type`.
    # Fields that a class gained after users had written subclasses of it. Such a subclass may use
    # the name for something else, and then keeps it.
    later_fields: ClassVar[tuple[str, ...]] = ()


C = TypeVar("C", bound=HasFields)
F = TypeVar("F", bound=Callable[..., Any])

BUILTINS: dict[str, type[HasFields]] = {}


def _once_per_class(function: F) -> F:
    return functools.cache(function)  # type: ignore[return-value]


def builtin_types(family: type[C]) -> dict[str, type[C]]:
    """nnframe's own types that derive from `family`, by the name that YAML knows them by."""
    return {name: cls for name, cls in BUILTINS.items() if issubclass(cls, family)}


@_once_per_class
def field_types(cls: type[HasFields]) -> dict[str, Any]:
    """The annotation of each field, in the constructor's order."""
    for base in cls.__mro__:
        undecorated = issubclass(base, HasFields) and "__dataclass_fields__" not in vars(base)
        if undecorated and (names := declared_fields(base)):
            raise NNFrameError(
                f"{base.__name__} declares fields ({', '.join(names)}), so it needs "
                "@dataclass on the line above it (from dataclasses import dataclass)."
            )
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError:  # A name local to a function, in an annotation kept as text.
        hints = {f.name: f.type for f in dataclasses.fields(cls) if not isinstance(f.type, str)}
    fields = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))
    names = [field.name for field in fields if field.init and field.name not in shadowed(cls)]
    return {name: hints.get(name, Any) for name in names}


@_once_per_class
def init_parameters(cls: type[HasFields]) -> Mapping[str, inspect.Parameter]:
    """The constructor's parameters by name. Its `**kwargs` is under the key `**`."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    return {"**" if p.kind is p.VAR_KEYWORD else p.name: p for p in parameters}


def declared_fields(cls: type) -> list[str]:
    annotations = inspect.get_annotations(cls).items()
    return [name for name, kind in annotations if "ClassVar" not in str(kind) and name != "_"]


def later_field(component: Any, owner: type[HasFields], name: str) -> Any:
    """The value of `owner`'s field, or its default if a subclass has its own by that name."""
    ours = owner.__dataclass_fields__[name]
    taken = name in component.later_fields and component.__dataclass_fields__[name] is not ours
    return ours.default if taken or name in shadowed(type(component)) else getattr(component, name)


@_once_per_class
def shadowed(cls: type[HasFields]) -> list[str]:
    """The later fields whose name a subclass has given to a method or a constant."""
    names = []
    for name in cls.later_fields:
        owner = next(base for base in cls.__mro__ if name in (*vars(base), *declared_fields(base)))
        if name not in declared_fields(owner):
            names.append(name)
    return names
