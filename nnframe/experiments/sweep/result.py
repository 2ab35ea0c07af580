"""The result of a sweep."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nnframe.component.base import internal
from nnframe.datasets.targets import Scores

if TYPE_CHECKING:
    from nnframe.reports.comparison import Comparison


@dataclass
class SweepResult:
    """What `Sweep.run` returns.

    Attributes:
        best: The winning value of each varied setting, by its path.
        metrics: The winner's mean scores, for `validation` and for `test` if it has rows.
        ranking: A dict for each point, the best first, as ranking.csv has them.
        notes: What the winner was trained on, and which settings won at an end of their range.
    """

    best: dict[str, Any]
    metrics: dict[str, Scores]
    ranking: list[dict[str, Any]] = field(repr=False)
    _comparison: "Comparison" = field(repr=False)
    notes: list[str] = field(default_factory=list, repr=False)

    @internal
    def comparison(self) -> "Comparison":
        return self._comparison
