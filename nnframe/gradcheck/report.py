"""What a check found: a row for each gradient, and a sentence for each fault."""

from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from nnframe.storage.run_directory import json_safe
from nnframe.text import table

Verdict = Literal["passed", "failed", "inconclusive", "skipped"]


@dataclass(frozen=True)
class Finding:
    """A fault.

    Attributes:
        where: The layer's path, such as `layers.1`, or `cost`.
        wrt: `input`, or a parameter's name.
        message: The whole sentence, which starts with `where`.
    """

    where: str
    wrt: str
    message: str


@dataclass(frozen=True)
class Row:
    """The verdict on one gradient.

    Attributes:
        where: The layer's path, or `cost`.
        type: Its class.
        wrt: `input`, or a parameter's name.
        verdict: Only `passed` means that the gradient was measured and found right.
        error: The relative error, if one was measured.
        note: Why, where the verdict does not say it all.
    """

    where: str
    type: str
    wrt: str
    verdict: Verdict
    error: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Entry:
    """One entry of a parameter, as the `sampled` method found it."""

    status: str
    parameter: str
    index: tuple[int, ...]
    value: float
    analytic: float
    numerical: float
    error: float

    def line(self) -> tuple[str, ...]:
        numbers = (f"{number: .6e}" for number in (self.value, self.analytic, self.numerical))
        return self.status, self.parameter, str(self.index), *numbers, f"{self.error:.1e}"


@dataclass
class Report:
    """The result of a gradient check.

    Attributes:
        rows: A verdict for each gradient.
        findings: What is wrong with those that failed.
        method: The one that was used.
        entries: Of `sampled`: every entry that it tried.
        error: The figure of `full`, or that of the last layer that `layerwise` came to.
        kinks: Of `full`: how many entries it skipped.
    """

    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    method: str = "default"
    entries: list[Entry] = field(default_factory=list)
    error: float | None = None
    kinks: int = 0

    @property
    def passed(self) -> bool:
        """Whether no fault was found. Some rows may still be inconclusive or skipped."""
        return not self.findings

    def summary(self) -> str:
        """One line, with the number of gradients that got each verdict."""
        counts = Counter(row.verdict for row in self.rows)
        order: list[Verdict] = ["failed", "passed", "inconclusive", "skipped"]
        parts = [f"{counts[verdict]} {verdict}" for verdict in order if counts[verdict]]
        figure = "" if self.error is None else f" The error is {self.error:.1e}."
        return f"Gradient check: {', '.join(parts) or 'nothing to check'}.{figure}"

    def table(self) -> str:
        """A line for each gradient, with the failures first; or for each entry, if sampled."""
        if self.entries:
            header = [column.name for column in fields(Entry)]
            return table([header, *(entry.line() for entry in self.entries)])
        lines = [
            (
                f"{row.where} ({row.type})" if row.type else row.where,
                row.wrt,
                row.verdict.upper() if row.verdict == "failed" else row.verdict,
                "" if row.error is None else f"{row.error:.1e}",
                row.note,
            )
            for row in sorted(self.rows, key=lambda row: row.verdict != "failed")
        ]
        return table([("layer", "gradient", "verdict", "error", ""), *lines])

    def to_dict(self) -> dict[str, Any]:
        """Plain data that JSON can hold."""
        names = ["method", "findings", "rows"]
        if self.method != "default":
            names += ["entries", "error", "kinks"]
        record = json_safe(asdict(self))
        return {"passed": self.passed} | {name: record[name] for name in names}
