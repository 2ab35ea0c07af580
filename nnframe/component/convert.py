"""Converts components to plain data, and plain data to components by their annotations."""

import dataclasses
import json
import math
import numbers
import os
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from nnframe.component.fields import (
    BUILTINS,
    C,
    FolderOrName,
    HasFields,
    Range,
    builtin_types,
    field_types,
    init_parameters,
)
from nnframe.component.user_classes import import_class, type_name
from nnframe.errors import Key, NNFrameError, SettingError, brief, suggest, warn, within

# Each annotation maps to the types that it accepts, and to its name in messages.
FORMS: dict[Any, tuple[Any, str]] = {
    type(None): (type(None), "null"),
    bool: ((bool, np.bool_), "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    Path: ((str, os.PathLike), "a path"),
    list: ((list, tuple), "a list"),
    tuple: ((list, tuple), "a list"),
    dict: (Mapping, "a mapping"),
    np.ndarray: (np.ndarray, "an array"),
    Callable: (Callable, "a function"),
}


def refuse(value: object, key: Key) -> Any:
    what = "a Python function" if callable(value) else f"a {type(value).__name__}"
    raise SettingError(
        f"holds {what}, which cannot be saved. Use a number, or a component such as a schedule or "
        "a constraint: a dataclass of your own will do.",
        key,
    )


def warn_of_lost_function(setting: str) -> None:
    warn(
        f"A callback had set {setting} to a function, which a checkpoint cannot hold. Unless its "
        "on_start sets that again, this run now differs from one that never stopped."
    )


def to_config(value: Any, unsaveable: Callable[[Any, Key], Any] = refuse, key: Key = ()) -> Any:
    """`value` as what JSON and YAML hold. What they cannot hold is handed to `unsaveable`."""
    if isinstance(value, HasFields):
        fields = {n: getattr(value, n) for n in field_types(type(value)) if hasattr(value, n)}
        config = {"type": type_name(type(value)), **to_config(fields, unsaveable, key)}
        for name, argument in vars(value).get("init_arguments", {}).items():
            # Only a layer must be made again in order to predict.
            with suppress(*([] if hasattr(value, "built_layer") else [SettingError])):
                config[name] = to_config(argument, unsaveable, (*key, name))
        return config
    if isinstance(value, Mapping):
        return {name: to_config(item, unsaveable, (*key, name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_config(item, unsaveable, (*key, i)) for i, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    return unsaveable(value, key)


def plain_config(value: Any) -> Any:
    """`value` as JSON would give it back, with None for whatever cannot be saved."""
    return json.loads(json.dumps(to_config(value, lambda value, key: None), skipkeys=True))


def components(value: Any) -> Iterator[Any]:
    """`value` if it is a component, and every component in its fields, at any depth."""
    if isinstance(value, HasFields):
        yield value
        value = [getattr(value, name, None) for name in field_types(type(value))]
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from components(item)


def is_component(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, HasFields)


def _kind_of(argument: Any) -> Any:
    """What to read an argument of `__init__` as, when no field's annotation says."""
    if isinstance(argument, list) and argument and all(_kind_of(a) is HasFields for a in argument):
        return list[HasFields]
    name = str(argument.get("type")) if isinstance(argument, dict) else ""
    return HasFields if name in BUILTINS or ":" in name else Any


def _in_any_case(name: str, choices: Iterable[Any]) -> str | None:
    return next((c for c in choices if isinstance(c, str) and c.lower() == name.lower()), None)


def options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def suits(value: Any, kind: Any) -> bool:
    """Whether `value` has the outward form of `kind`, whatever is wrong within it."""
    origin = get_origin(kind) or kind
    if origin is Annotated:
        return suits(value, get_args(kind)[0])
    if origin is Literal:
        return any(isinstance(value, type(arg)) and value == arg for arg in get_args(kind))
    if is_component(origin):
        return isinstance(value, origin | str | Mapping)
    if origin in (int, float) and isinstance(value, bool):
        return False
    if origin is Callable and isinstance(value, type | HasFields):
        return False
    return origin not in FORMS or isinstance(value, FORMS[origin][0])


def describe(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if kind == FolderOrName:
        return get_args(kind)[1]
    if origin is Annotated and callable(get_args(kind)[1]):
        return describe(get_args(kind)[0])
    if origin is Annotated:
        return f"{describe(get_args(kind)[0])} in {get_args(kind)[1]}"
    if origin is Literal:
        return "one of " + ", ".join(map(str, get_args(kind)))
    return f"a {origin.__name__}" if is_component(origin) else FORMS[origin][1]


def implied_types(family: type[HasFields]) -> dict[str, str]:
    """Where `type` may be left out, the first field tells it: `layers` an MLP, `nodes` a Graph."""
    if not (family.is_abstract and family.default_type):
        return {}
    types = builtin_types(family)
    return {dataclasses.fields(types[name])[0].name: name for name in [family.default_type, *types]}


class Changes(dict[Any, Any]):
    """Some settings of a component that is made later, with the reader that knows their paths.

    A field takes them if its annotation has a function that tells them from a whole component.
    """

    def __init__(self, settings: Mapping[Any, Any], reader: "Reader") -> None:
        super().__init__(settings)
        self.reader = reader

    def applied_to(self, component: C, family: type[C], key: Key) -> C:
        return self.reader.component(_merged(component, self, key), family, key)


def _merged(value: Any, changes: Any, key: Key) -> Any:
    """A mapping without a type changes what it names. Anything else takes the value's place."""
    if not isinstance(changes, Mapping) or "type" in changes:
        return changes
    if isinstance(value, HasFields):
        fields = {name: getattr(value, name) for name in field_types(type(value))}
        value = {"type": type_name(type(value))} | fields
    if isinstance(value, dict):
        return value | {n: _merged(value.get(n), own, (*key, n)) for n, own in changes.items()}
    if not isinstance(value, list):
        return changes
    changed = {str(place): own for place, own in changes.items()}
    for place in changed.keys() - map(str, range(len(value))):
        entries = ", ".join(f"{i} ({type(item).__name__})" for i, item in enumerate(value[:20]))
        problem = f"has no entry {place!r}. Choose from {entries}."
        raise SettingError(problem, key, place)
    return [
        _merged(item, changed[str(i)], (*key, i)) if str(i) in changed else item
        for i, item in enumerate(value)
    ]


class Reader:
    """Converts values to what an annotation asks for, or raises `SettingError`.

    Subclasses decide where a relative path points, and whether a class may be imported.
    """

    def __init__(self, classes: Iterable[type] = ()) -> None:
        self.classes = {cls.__name__: cls for cls in classes}

    def path(self, path: Path, key: Key) -> Path:
        return path

    def user_class(self, source: str, name: str, key: Key) -> type:
        if name in self.classes:
            return self.classes[name]
        module = self.path(Path(source), key) if source.endswith(".py") else source
        return import_class(module, name)

    def convert(self, value: Any, kind: Any, key: Key) -> Any:
        if isinstance(value, type | np.dtype) and get_origin(kind) is Literal:
            value = np.dtype(value).name
        for option in options(kind):
            if suits(value, option):
                return self._convert_to(value, option, key)
        literals = [option for option in options(kind) if get_origin(option) is Literal]
        if literals and isinstance(value, str):
            if known := _in_any_case(value, get_args(literals[0])):
                return known
            hint = suggest(value, get_args(literals[0]))
            if (key[-1:], value) == (("activation",), "softmax"):
                hint = "Leave it out: CrossEntropy takes logits, and applies the softmax itself."
            raise SettingError(f"{brief(value)} is not a known choice. {hint}", key)
        wanted = " or ".join(map(describe, options(kind)))
        hint = f" Call it: {value.__name__}()." if is_component(value) else ""
        raise SettingError(f"must be {wanted}, got {brief(value)}.{hint}", key)

    def _convert_to(self, value: Any, kind: Any, key: Key) -> Any:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if kind == FolderOrName:
            folder = self._convert_to(value, Path, key)
            is_name = isinstance(value, str) and not (value and os.path.isdir(folder))
            return value if is_name else os.path.abspath(folder)
        if origin is Annotated:
            if callable(args[1]) and args[1](value):
                return value if isinstance(value, Changes) else Changes(value, self)
            if isinstance(args[1], Range) and not args[1].admits(value):
                raise SettingError(f"must be in {args[1]}, got {brief(value)}.", key)
            return self._convert_to(value, args[0], key)
        if is_component(origin):
            return self.component(value, origin, key)
        if origin is float and not -1e308 < value < 1e308 and value not in (math.inf, -math.inf):
            raise SettingError(f"must be a number, got {brief(value)}.", key)
        if origin in (bool, int, float):
            return origin(value)
        if origin is Path:
            if "\0" in str(value):
                raise SettingError(f"must be a path, got {brief(value)}.", key)
            return self.path(Path(value), key)
        if origin in (list, tuple) and args:
            if origin is list or args[-1] is ...:
                args = args[:1] * len(value)
            if len(value) != len(args):
                raise SettingError(f"must have {len(args)} entries, got {brief(value)}.", key)
            return origin(self.convert(item, args[i], (*key, i)) for i, item in enumerate(value))
        if origin is dict and args:
            return {
                self.convert(name, args[0], key): self.convert(item, args[1], (*key, name))
                for name, item in value.items()
            }
        return value

    def component(self, config: Any, family: type[C], key: Key) -> C:
        if isinstance(config, family):
            return config
        settings: dict[str, Any] = {"type": config} if isinstance(config, str) else dict(config)
        named = settings.pop("type", None)
        implied = (name for field, name in implied_types(family).items() if field in settings)
        cls = self._class(next(implied, None) if named is None else named, family, key)
        # A subclass with its own __init__ may take more than its fields, or fewer.
        accepted = init_parameters(cls)
        arguments = [name for name in accepted if name != "**"]
        kinds = {name: _kind_of(settings.get(name)) for name in arguments} | field_types(cls)
        for name in settings:
            if name not in kinds:
                raise SettingError(
                    f"{cls.__name__} has no field {brief(name)}. {suggest(name, kinds)}", key, name
                )
        for field in dataclasses.fields(cls):
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and field.name in accepted and field.name not in settings:
                raise SettingError(f"{cls.__name__} needs the field {field.name!r}.", key)
            if isinstance(field.default, Path):  # It is resolved as if the file gave it.
                settings.setdefault(field.name, field.default)
            if is_component(field.default_factory) and isinstance(settings.get(field.name), dict):
                default: Any = field.default_factory
                settings[field.name] = {"type": type_name(default), **settings[field.name]}
        fields = {n: self.convert(value, kinds[n], (*key, n)) for n, value in settings.items()}
        try:
            with within(*key):
                made = cls(**{k: v for k, v in fields.items() if k in accepted or "**" in accepted})
            for name in fields.keys() - accepted.keys() - made.given_fields:  # type: ignore[attr-defined]
                setattr(made, name, fields[name])
            return made
        except SettingError:
            raise
        except (TypeError, ValueError) as error:
            raise SettingError(f"{cls.__name__}: {error}", key) from error

    def update(self, component: Any, config: dict[str, Any]) -> None:
        """Changes fields to agree with a `plain_config`. The components within stay in place."""
        for name, kind in field_types(type(component)).items():
            value = getattr(component, name)
            if name in config and not self._update_within(value, config[name]):
                if config[name] is None and type(None) not in options(kind):
                    warn_of_lost_function(name)
                else:
                    setattr(component, name, self.convert(config[name], kind, (name,)))

    def _update_within(self, value: Any, config: Any) -> bool:
        """Returns whether `value` now agrees with `config`."""
        if plain_config(value) == config:
            return True
        if isinstance(value, HasFields) and isinstance(config, dict):
            if same := config["type"].rpartition(":")[2] == type(value).__name__:
                self.update(value, config)
            return same
        if isinstance(value, np.ndarray):  # Other code may hold it, as a rate to change.
            value[...] = config
            return True
        if isinstance(value, dict) and isinstance(config, dict) and value.keys() == config.keys():
            return all(self._update_within(value[key], config[key]) for key in value)
        if isinstance(value, list) and isinstance(config, list) and len(value) == len(config):
            return all(map(self._update_within, value, config))
        return False

    def _class(self, name: Any, family: type[C], key: Key) -> type[C]:
        builtins = builtin_types(family)
        if name is None and not family.is_abstract:
            return family
        name = family.default_type if name is None else name
        if not isinstance(name, str):
            raise SettingError(f"needs a type. {suggest('', builtins)}", key)
        if known := name if name in builtins else _in_any_case(name, builtins):
            return builtins[known]
        source, _, class_name = name.rpartition(":")
        if not source:
            raise SettingError(
                f"there is no {family.__name__} called {brief(name)}. {suggest(name, builtins)} "
                "(A class of your own is written my_file.py:MyClass.)",
                key,
                "type",
            )
        try:
            cls = self.user_class(source, class_name, (*key, "type"))
            if not (isinstance(cls, type) and issubclass(cls, family)):
                raise NNFrameError(f"{class_name} must be a subclass of {family.__name__}.")
            field_types(cls)
        except NNFrameError as error:
            raise SettingError(str(error), key, "type") from error
        return cls
