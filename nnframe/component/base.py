"""The base of every layer, cost, rule, schedule, initializer, constraint, dataset, experiment."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from nnframe.component.convert import Reader, components, to_config
from nnframe.component.fields import (
    BUILTINS,
    HasFields,
    declared_fields,
    field_types,
    init_parameters,
    shadowed,
)
from nnframe.errors import NNFrameError, SettingError

T = TypeVar("T")

# @dataclass and Component put these methods into a subclass.
GENERATED = {"__init__", "__repr__", "__eq__", "__hash__", "__replace__", "__annotate_func__"}


@dataclasses.dataclass(eq=False)
class Component(HasFields):
    """A dataclass that checks its fields against their annotations, and converts to plain data.

    A field that holds a component also takes what YAML would give for it: a bare name, or a mapping
    with `type`. Components compare and hash by identity.
    """

    if TYPE_CHECKING:
        given_fields: set[str] = dataclasses.field(init=False)  # The caller set these.
        init_arguments: dict[str, Any] = dataclasses.field(init=False)  # These are not fields.

    # Whether its code keeps to its own arguments, with no global generator and no shared state.
    # Only then do an ensemble's members train on several threads.
    self_contained: ClassVar[bool] = False
    owning_model = cast(object, None)  # This is the token of the model that has built it.

    def __init_subclass__(cls, abstract: bool = False, builtin: bool = False) -> None:
        """`builtin` lets YAML and model files name the class without a path."""
        cls.is_abstract = abstract
        # @dataclass leaves these alone only if it finds them in the class itself.
        cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]
        if builtin:
            if (taken := BUILTINS.get(cls.__name__, cls)).__module__ != cls.__module__:
                raise NNFrameError(f"{taken.__module__} already has a built-in {cls.__name__}.")
            BUILTINS[cls.__name__], cls.self_contained = cls, True
        for name in declared_fields(cls):
            if name not in cls.__dataclass_fields__ and _is_method(cls.__mro__[1], name):
                raise NNFrameError(
                    f"{cls.__name__} has a field named {name!r}, which would hide "
                    f"{cls.__mro__[1].__name__}.{name}. Give the field another name."
                )
        if "later_fields" not in vars(cls) and set(declared_fields(cls)) & set(cls.later_fields):
            _keep_field_order(cls)
        if own := vars(cls).get("__post_init__"):

            @functools.wraps(own)
            def check_then_own(self: Component, *args: Any) -> None:
                Component.__post_init__(self)
                own(self, *args)

            cls.__post_init__ = check_then_own  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self, fields = super().__new__(cls), field_types(cls)
        named = [p.name for p in init_parameters(cls).values() if p.kind < p.VAR_POSITIONAL]
        named = named or [name for name in fields if not cls.__dataclass_fields__[name].kw_only]
        given = dict(zip(named, args, strict=False)) | kwargs
        self.given_fields = set(given)
        others = {name: value for name, value in given.items() if name not in fields}
        if unnamed := args[len(named) :]:
            others["*args"] = unnamed
        self.init_arguments = to_config(others, lambda value, key: value)
        return self

    def __post_init__(self) -> None:
        for name in shadowed(type(self)):
            vars(self).pop(name, None)
        for name, kind in field_types(type(self)).items():
            try:
                setattr(self, name, Reader().convert(getattr(self, name), kind, (name,)))
            except SettingError as error:
                error.add_note(f"In the settings of {type(self).__name__}.")
                raise

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        for name, value in vars(self).items():
            with suppress(TypeError, copy.Error):  # A module, a lock or an open file is shared.
                value = copy.deepcopy(value, memo)
            vars(duplicate)[name] = value
        return duplicate

    def get_config(self) -> dict[str, Any]:
        """The type and the fields, as plain data that `from_config` takes."""
        return to_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any] | str, classes: Iterable[type] = ()) -> Self:
        """The inverse of `get_config`. Own types are looked for in `classes`, then imported."""
        return Reader([cls, *classes]).component(config, cls, ())


def declares(component: object, capability: str) -> bool:
    """Whether its class has this capability. A subclass that adds code must declare it anew."""
    for cls in type(component).__mro__:
        if capability in vars(cls):
            return vars(cls)[capability] is True
        if any(_is_method(cls, name) for name in vars(cls) if name not in GENERATED):
            break
    return False


def self_contained(value: Any) -> bool:
    """Whether every component within declares that it is, and none is given a function."""
    parts = list(components(value))
    fields = [getattr(part, name, None) for part in parts for name in field_types(type(part))]
    functions = any(callable(field) and not isinstance(field, Component) for field in fields)
    return not functions and all(declares(part, "self_contained") for part in parts)


def internal(member: T) -> T:
    """Marks a method of a public class as one for nnframe's own use, which may change."""
    getattr(member, "fget", member).is_internal = True  # type: ignore[union-attr]
    return member


def _keep_field_order(cls: type[Component]) -> None:
    """@dataclass would move a redeclared field to the base's place, ahead of the subclass's others.

    It takes the order from the last base that has fields, so this adds one.
    """
    names = [name for name in cls.__dataclass_fields__ if name not in cls.later_fields]
    fields = dict.fromkeys(names + declared_fields(cls), Any).items()
    cls.__bases__ += (dataclasses.make_dataclass("FieldOrder", fields, init=False),)


def _is_method(cls: type, name: str) -> bool:
    found = inspect.getattr_static(cls, name, None)
    return inspect.isroutine(found) or isinstance(found, property)
