"""Components: dataclasses whose fields are their constructor, YAML keys and saved config."""

from nnframe.component.base import (
    Component,
    builtin_types,
    declares,
    field_types,
    internal,
    is_builtin,
)
from nnframe.component.ranges import (
    Count,
    Fraction,
    Natural,
    NonNegativeFloat,
    Percent,
    PositiveFloat,
    Range,
)

__all__ = [
    "Component",
    "Count",
    "Fraction",
    "Natural",
    "NonNegativeFloat",
    "Percent",
    "PositiveFloat",
    "Range",
    "builtin_types",
    "declares",
    "field_types",
    "internal",
    "is_builtin",
]
