"""The base of every layer, cost, rule, schedule, initializer, constraint, dataset, experiment."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from nnframe.errors import NNFrameError, SettingError

C = TypeVar("C", bound="Component")
T = TypeVar("T")

# The methods that @dataclass and Component put into a subclass.
GENERATED = {"__init__", "__repr__", "__eq__", "__hash__", "__replace__", "__annotate_func__"}

_builtins: list[type["Component"]] = []


@dataclasses.dataclass(eq=False)
class Component:
    """A dataclass that checks its fields against their annotations, and converts to plain data.

    A field that holds a component also takes what YAML would give for it: a bare name, or a mapping
    with `type`. Components compare and hash by identity.
    """

    if TYPE_CHECKING:
        _field_types: ClassVar[dict[str, Any]]
        given_fields: set[str] = dataclasses.field(
            init=False
        )  # The fields not left to their defaults.

    # Fields that a class gained after users had written subclasses of it. Such a subclass may use
    # the name for something else, and then keeps it.
    _later_fields: ClassVar[tuple[str, ...]] = ()

    # Whether its code keeps to its own arguments: no global generator, no state shared with other
    # objects. Only then may an ensemble's members train on several threads.
    self_contained: ClassVar[bool] = False
    is_abstract: ClassVar[bool] = True

    def __init_subclass__(cls, abstract: bool = False, builtin: bool = False) -> None:
        """`builtin` lets YAML and model files name the class without a path."""
        cls.is_abstract = abstract
        if builtin:
            cls.self_contained = True
            _builtins.append(cls)
        # @dataclass leaves these alone only if it finds them in the class itself.
        cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]
        for name in _declared(cls):
            if name not in cls.__dataclass_fields__ and _is_method(cls.__mro__[1], name):
                raise NNFrameError(
                    f"{cls.__name__} has a field named {name!r}, which would hide "
                    f"{cls.__mro__[1].__name__}.{name}. Give the field another name."
                )
        if "_later_fields" not in vars(cls) and set(_declared(cls)) & set(cls._later_fields):
            _keep_field_order(cls)
        if own := vars(cls).get("__post_init__"):

            @functools.wraps(own)
            def check_then_own(self: Component, *args: Any) -> None:
                Component.__post_init__(self)
                own(self, *args)

            cls.__post_init__ = check_then_own  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.given_fields = {*list(field_types(cls))[: len(args)], *kwargs}
        return self

    def __post_init__(self) -> None:
        from nnframe.component.reader import Reader

        for name in _shadowed(type(self)):
            vars(self).pop(name, None)
        for name, kind in field_types(type(self)).items():
            try:
                setattr(self, name, Reader().convert(getattr(self, name), kind, (name,)))
            except SettingError as error:
                error.add_note(f"In the settings of {type(self).__name__}.")
                raise

    def get_config(self) -> dict[str, Any]:
        """The type and the fields, as plain data that `from_config` takes."""
        from nnframe.component.writer import to_config

        return to_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any] | str, classes: Iterable[type] = ()) -> Self:
        """The inverse of `get_config`. Own types are looked for in `classes`, then imported."""
        from nnframe.component.reader import Reader

        return Reader([cls, *classes]).component(config, cls, ())


def declares(component: object, capability: str) -> bool:
    """Whether its class has this capability. A subclass that adds code must declare it anew."""
    for cls in type(component).__mro__:
        if capability in vars(cls):
            return bool(vars(cls)[capability])
        if any(_is_method(cls, name) for name in vars(cls) if name not in GENERATED):
            break
    return False


def internal(member: T) -> T:
    """Marks a method of a public class as one for nnframe's own use, which may change."""
    getattr(member, "fget", member).is_internal = True  # type: ignore[union-attr]
    return member


def is_builtin(cls: type) -> bool:
    return cls.__module__.startswith("nnframe.")


def _declared(cls: type) -> list[str]:
    annotations = inspect.get_annotations(cls).items()
    return [name for name, kind in annotations if "ClassVar" not in str(kind) and name != "_"]


def _shadowed(cls: type[Component]) -> list[str]:
    """The later fields whose name a subclass has given to a method or a constant."""
    shadowed = []
    for name in cls._later_fields:
        owner = next(base for base in cls.__mro__ if name in (*vars(base), *_declared(base)))
        if name not in _declared(owner):
            shadowed.append(name)
    return shadowed


def _keep_field_order(cls: type[Component]) -> None:
    """@dataclass would move a redeclared field to the base's place, ahead of the subclass's others.

    It takes the order from the last base that has fields, so this adds one.
    """
    inherited = cls.__dataclass_fields__
    names = [name for name in inherited if name not in cls._later_fields] + _declared(cls)
    order = dataclasses.make_dataclass("FieldOrder", dict.fromkeys(names, Any).items(), init=False)
    cls.__bases__ += (order,)


def _is_method(cls: type, name: str) -> bool:
    found = inspect.getattr_static(cls, name, None)
    return inspect.isroutine(found) or isinstance(found, property)


def field_types(cls: type[Component]) -> dict[str, Any]:
    """The annotation of each constructor argument."""
    if "_field_types" not in vars(cls):
        cls._field_types = _read_field_types(cls)
    return cls._field_types


def _read_field_types(cls: type[Component]) -> dict[str, Any]:
    for base in cls.__mro__:
        if issubclass(base, Component) and "__dataclass_fields__" not in vars(base):  # noqa: SIM102
            if names := _declared(base):
                raise NNFrameError(
                    f"{base.__name__} declares fields ({', '.join(names)}), so it needs "
                    "@dataclass on the line above it (from dataclasses import dataclass)."
                )
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError:  # A name local to a function, in an annotation kept as text.
        hints = {f.name: f.type for f in dataclasses.fields(cls) if not isinstance(f.type, str)}
    fields = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))
    names = [field.name for field in fields if field.init and field.name not in _shadowed(cls)]
    return {name: hints.get(name, Any) for name in names}


def builtin_types(family: type[C]) -> dict[str, type[C]]:
    """nnframe's own types that derive from `family`, by the name that YAML knows them by."""
    return {cls.__name__: cls for cls in _builtins if issubclass(cls, family)}
