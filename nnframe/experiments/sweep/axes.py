"""The settings that a sweep varies, and the values that each may take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.component import Component, field_types
from nnframe.component.convert import Reader, to_config
from nnframe.component.user_classes import type_name
from nnframe.config.document import full_path
from nnframe.errors import Key, SettingError, brief, dotted
from nnframe.experiments.records import default_settings
from nnframe.text import as_yaml

EDGE = 0.1  # The share of a range, at either end, that counts as its edge.


@dataclass
class Between(Component, builtin=True):
    """A range for a sweep to draw from. A setting that takes whole numbers gets whole numbers.

    Attributes:
        low: The least value.
        high: The greatest.
        log: Whether every decade is as likely as any other.
    """

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise SettingError(f"low must be below high, got {self.low} and {self.high}.")
        if self.log and self.low <= 0:
            raise SettingError(f"must be above 0 in a log range, got {self.low}.", ("low",))


@dataclass
class Axis:
    """One varied setting. A position on it is the index of a choice, or a number in the range."""

    path: str
    key: Key  # Where it stands in the sweep's settings.
    choices: list[Any] = field(default_factory=list)
    range: Between | None = None
    integer: bool = False

    def samples(self) -> list[float]:
        """Every choice, or both ends."""
        return [self.range.low, self.range.high] if self.range else list(range(len(self.choices)))

    def draw(self, rng: "np.random.Generator") -> float:
        if not self.range:
            return int(rng.integers(len(self.choices)))
        ends = np.array([self.range.low, self.range.high + self.integer], float)
        x = np.exp(rng.uniform(*np.log(ends))) if self.range.log else rng.uniform(*ends)
        return self.rounded(math.floor(x) if self.integer else x)

    def rounded(self, x: float) -> float:
        """Rounds a number, so that the table shows the very value that was tried."""
        if not self.range:
            return x
        low, high = self.range.low, self.range.high
        digits = 4 + max(int(math.log10(max(abs(low), abs(high)) / (high - low))), 0)
        return min(max(x if self.integer else float(f"{x:.{digits}g}"), low), high)

    def value(self, position: float) -> Any:
        return position if self.range else self.choices[int(position)]

    def label(self, position: float) -> str:
        return _label(self.value(position))

    def edge(self, position: float) -> str:
        """`low` or `high`, if a number is at that end of those tried and others lie beyond it."""
        values = [self.value(sample) for sample in self.samples()]
        if self.path.endswith("seed") or not all(type(x) in (int, float) for x in values):
            return ""
        low, high, value = min(values), max(values), self.value(position)
        if low == high:
            return ""
        if self.range and self.range.log:
            share = math.log(value / low) / math.log(high / low)
        else:
            share = (value - low) / (high - low)
        margin = EDGE if self.range else 0
        if share >= 1 - margin:
            return "high"
        is_least = low == 0 or (low == 1 and all(type(x) is int for x in values))
        return "low" if share <= margin and not is_least else ""


def read_axes(vary: Mapping[Any, Any]) -> list[Axis]:
    """Outer settings come first, so that a rule is chosen before its rate is set."""
    axes = {axis.path: axis for axis in _axes(vary, ("vary",))}
    return sorted(axes.values(), key=lambda axis: sum(axis.path.startswith(f"{p}.") for p in axes))


def _axes(vary: Mapping[Any, Any], key: Key) -> Iterator[Axis]:
    for name, values in vary.items():
        here = (*key, name)
        path = dotted(here[1:])
        if not all(path.split(".")):
            raise SettingError("is not a key path, such as model.layers.0.nout.", here)
        path = full_path(path)
        if isinstance(values, list | tuple | range | np.ndarray) and len(values):
            yield Axis(path, here, as_written(list(values)))
        elif isinstance(values, Mapping) and values.keys() & field_types(Between).keys():
            yield Axis(path, here, range=Reader().component(values, Between, here))
        elif isinstance(values, Mapping) and values:
            yield from _axes(values, here)
        else:
            raise SettingError(
                "must be a list of choices, or a range such as {low: 1e-4, high: 1e-1, log: true}, "
                f"got {brief(values)}.",
                here,
            )


def as_written(value: Any) -> Any:
    """Plain data without the fields left to their defaults, so that a type can be swapped."""
    if isinstance(value, Component):
        defaults = default_settings(type(value))
        fields = {
            name: as_written(getattr(value, name))
            for name in field_types(type(value))
            if name in value.given_fields
            or to_config(getattr(value, name), lambda value, key: object()) != defaults[name]
        }
        return {"type": type_name(type(value))} | fields
    if isinstance(value, list | tuple):
        return list(map(as_written, value))
    if isinstance(value, Mapping):
        return {name: as_written(item) for name, item in value.items()}
    return to_config(value, lambda value, key: value)


def _label(value: Any) -> str:
    if isinstance(value, dict):
        fields = ", ".join(f"{k}: {_label(v)}" for k, v in value.items() if k != "type")
        name = _label(value["type"]) if "type" in value else ""
        return f"{name}({fields})" if name and fields else name or f"{{{fields}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_label, value))}]"
    return as_yaml(value)
