"""From components to plain data."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nnframe.component.fields import HasFields, field_types
from nnframe.component.user_classes import type_name
from nnframe.errors import Key, SettingError


def refuse(value: object, key: Key) -> Any:
    what = "a Python function" if callable(value) else f"a {type(value).__name__}"
    raise SettingError(
        f"holds {what}, which cannot be saved. Use a number, or a component such as a schedule or "
        "a constraint: a dataclass of your own will do.",
        key,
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
