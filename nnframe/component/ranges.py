"""Numbers with a range. Used as a field's type, they are checked and appear in the schema."""

import math
from typing import Annotated, NamedTuple


class Range(NamedTuple):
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
