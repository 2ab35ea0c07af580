"""Components: dataclasses whose fields are their constructor, YAML keys and saved config."""

from nnframe.component.base import Component, declares, internal, self_contained
from nnframe.component.fields import (
    Count,
    FolderOrName,
    Fraction,
    Natural,
    NonNegativeFloat,
    Percent,
    PositiveFloat,
    Range,
    builtin_types,
    field_types,
)
