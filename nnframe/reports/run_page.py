"""The report of one training run."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.reports import plots
from nnframe.reports.markup import (
    Html,
    alert,
    figure,
    folded,
    grid,
    join,
    legend,
    long_table,
    note,
    page,
    section,
    table,
    tag,
    tiles,
)
from nnframe.reports.plots import Curve
from nnframe.text import capital, count, duration, metric_name, number, shortened

SPLIT_COLOURS = {"train": plots.GREY, "validation": plots.COLOURS[0]}
MAX_MATRIX = 30  # With more classes, the commonest mistakes are listed instead.
MAX_MISTAKES = 15
MAX_DOTS = 1000
MAX_TARGETS = 6
MAX_BARS = 15


@dataclass
class Predictions:
    """Class indices with their `labels`, or else values, with a column for each of `names`."""

    split: str
    actual: np.ndarray
    predicted: np.ndarray
    labels: list[str] | None = None
    names: list[str] | None = None


@dataclass
class Importance:
    """How much `metric` rises when a column is shuffled among some rows of `split`."""

    rises: dict[str, float]
    metric: str
    split: str
    rows: int


@dataclass
class RunReport:
    title: str
    task: str
    metric: str  # The headline metric.
    result: dict[str, Any]  # As result.json has it.
    history: list[dict[str, float]]
    config: str
    layers: list[tuple[str, tuple[int, ...], int]]  # Name, output shape, parameters.
    training: str  # A sentence on the cost and the rule.
    columns: list[dict[str, str]] = field(default_factory=list)
    predictions: Predictions | None = None
    importance: Importance | None = None
    members: int = 1

    def html(self, no_plots: str = "") -> str:
        """With `no_plots`, that sentence stands in for the plots."""
        result = self.result
        no_plots = no_plots or ("" if plots.available() else plots.MISSING)
        rows = ", ".join(f"{n:,} {split}" for split, n in result["rows"].items() if n)
        if self.members > 1:
            rows += f", for each of {self.members} models"
        relied_on = self.importance and _importance(self.importance)
        return page(
            "Training report",
            self.title,
            f"{self.task}. Rows: {rows}.",
            alert(result["error"].rpartition("\n\n")[2]) if result.get("error") else None,
            tiles(self._headlines()),
            section("Scores", self._scores()),
            section("Training", note(no_plots) if no_plots else self._curves(), self._epochs()),
            tag("div.pair", self._predictions(plotted=not no_plots), relied_on),
            section("Columns, as inferred", self._columns()),
            tag("div.pair", section("Model", self._model()), self._gradient_check()),
            section("Settings", self._settings()),
        )

    def _split(self) -> str:
        """The test split if it was scored, and otherwise the validation split."""
        return "test" if "test" in self.result.get("metrics", ()) else "validation"

    def _headlines(self) -> list[tuple[str, str, str]]:
        result, name, facts = self.result, metric_name(self.metric), []
        for split, scores in reversed(result.get("metrics", {}).items()):
            linear = split == self._split() and result["baselines"].get("linear")
            remark = count(result["rows"][split], "row")
            if split == "validation" and self.members > 1:
                remark = "out of fold"
            if linear:
                remark = f"linear baseline {number(linear[self.metric])}"
            facts.append((f"{capital(split)} {name}", number(scores[self.metric]), remark))
        if best := result.get("best_epoch"):
            facts.append(("Best epoch", f"{best:,}", f"of {len(self.history):,}"))
        facts.append(("Time", duration(result["seconds"]), count(result["threads"], "thread")))
        return facts

    def _scores(self) -> Html | None:
        if not (metrics := self.result.get("metrics")):
            return None
        split, baselines = self._split(), self.result["baselines"]
        columns = dict(reversed(metrics.items()))
        columns |= {f"{name} baseline": scores for name, scores in reversed(baselines.items())}
        names = sorted(metrics[split], key=lambda name: name == "cost")
        rows = [
            [capital(metric_name(n)), *(number(s[n]) if n in s else "" for s in columns.values())]
            for n in names
        ]
        remarks = []
        if "validation" in metrics:
            remarks.append(
                "Validation rows chose the epoch, so their scores are a little optimistic."
            )
        if "test" in metrics:
            remarks.append("Test rows were scored once, at the end.")
        if baselines:
            remarks.append(f"The baselines are scored on the {split} rows.")
        if self.result.get("refit"):
            remarks.append(
                "The scores are from before the refit: the saved model has seen every row."
            )
        head = ["", *map(capital, columns)]
        listed = table([head, *rows], range(1, len(head)), names.index(self.metric))
        return join(listed, note(" ".join(remarks)))

    def _curves(self) -> Html | None:
        if not self.history:
            return None
        best, first = self.result.get("best_epoch", 0), self.history[0]
        splits = {split: c for split, c in SPLIT_COLOURS.items() if f"{split}_cost" in first}

        def values(key: str) -> list[float]:
            return [row.get(key, math.nan) for row in self.history]

        def both(metric: str) -> Html:
            curves = [
                Curve(values(f"{split}_{metric}"), colour, best if split == "validation" else 0)
                for split, colour in splits.items()
            ]
            return plots.by_epoch(curves, best, log=metric != "accuracy")

        mark = f"repeating-linear-gradient(90deg, {plots.TEXT} 0 4px, #fff 0 6px)"
        rate = plots.by_epoch([Curve(values("learning_rate"), plots.TEXT)])
        figures = [
            figure("Loss", both("cost")),
            figure(capital(metric_name(self.metric)), both(self.metric)),
            figure("Learning rate", rate),
        ]
        return join(legend([*splits.items(), (f"best epoch: {best}", mark)]), grid(figures))

    def _epochs(self) -> Html | None:
        if not self.history:
            return None
        best, last = self.result.get("best_epoch", 0), len(self.history)
        epochs = sorted({*range(1, last, -(-last // 100)), best or 1, last})
        keys = [key for key in self.history[0] if key.startswith(("train_", "validation_"))]
        rows = [[n, *(number(self.history[n - 1].get(key)) for key in keys)] for n in epochs]
        head = ["Epoch", *(capital(key.replace("_", " ")) for key in keys)]
        marked = epochs.index(best) if best else None
        return folded("As a table", table([head, *rows], range(1, len(head)), marked))

    def _predictions(self, plotted: bool) -> Html | None:
        if self.predictions and self.predictions.labels:
            return _confusion(self.predictions)
        return _against_actual(self.predictions) if self.predictions and plotted else None

    def _columns(self) -> Html | None:
        rows = [(each["column"], each["kind"], each["reason"]) for each in self.columns]
        return long_table(("Column", "Taken as", "Notes"), rows, "column") if rows else None

    def _model(self) -> Html:
        rows = [(name, " × ".join(map(str, shape)), f"{n:,}") for name, shape, n in self.layers]
        total = count(sum(n for _, _, n in self.layers), "parameter")
        listed = long_table(("Layer", "Output", "Parameters"), rows, "layer", (1, 2))
        return join(listed, note(f"{total}. {self.training}"))

    def _gradient_check(self) -> Html | None:
        title, check = "Gradient check", self.result["gradient_check"]
        if not check:
            return section(title, note("It was turned off for this run."))
        verdicts = Counter(row["verdict"] for row in check["rows"])
        rows = [
            (
                row["where"],
                row["wrt"],
                tag(f"span.{row['verdict']}", row["verdict"], title=row["note"] or None),
                "" if row["error"] is None else f"{row['error']:.0e}",
            )
            for row in check["rows"]
        ]
        return section(
            title,
            [alert(finding["message"]) for finding in check["findings"]],
            long_table(("Layer", "Gradient", "Verdict", "Error"), rows, "gradient", (3,), 8),
            note(
                "Gradients were compared with finite differences before training: "
                f"{', '.join(f'{n} {verdict}' for verdict, n in verdicts.items()) or 'none'}."
            ),
        )

    def _settings(self) -> Html:
        result = self.result
        versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
        hashes = ", ".join(f"{name} {digest}" for name, digest in result["hashes"].items())
        return join(
            folded("config.yaml, which reruns this experiment", tag("pre", self.config)),
            note(
                f"Seed {result['seed']}; {result['kernels']} kernels; {versions}. Hashes: {hashes}."
            ),
        )


def _confusion(found: Predictions) -> Html | None:
    assert found.labels
    labels = found.labels
    pairs, counts = np.unique(found.actual * len(labels) + found.predicted, return_counts=True)
    cells = {divmod(int(pair), len(labels)): int(n) for pair, n in zip(pairs, counts, strict=True)}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    tally = (
        f"{sum(map(cells.__getitem__, wrong)):,} of {len(found.actual):,} {found.split} "
        "predictions are wrong."
    )
    if len(labels) <= MAX_MATRIX:
        shade = "The shade is a cell's share of its row."
        return section("Confusion matrix", _matrix(labels, cells), note(f"{tally} {shade}"))
    rows = [(labels[a], labels[b], f"{cells[a, b]:,}") for a, b in wrong[:MAX_MISTAKES]]
    listed = table([("Actual", "Predicted", "Times"), *rows], [2])
    return section("Commonest mistakes", listed if rows else None, note(tally))


def _matrix(labels: list[str], cells: dict[tuple[int, int], int]) -> Html:
    many, classes = len(labels) > 6, range(len(labels))
    upright = len(labels) * min(max(map(len, labels)), 20) > (3 * len(labels) if many else 36)

    def heading(label: str, turned: bool = False) -> Html:
        return tag(
            "th", tag("span.upright" if turned else "span", shortened(label, 20)), title=label
        )

    def row(actual: int) -> Html:
        counts = [cells.get((actual, predicted), 0) for predicted in classes]
        shaded = [_cell(n, n / max(sum(counts), 1), i == actual) for i, n in enumerate(counts)]
        return tag("tr", heading(labels[actual]), shaded)

    head = tag("thead", tag("tr", tag("th"), [heading(label, upright) for label in labels]))
    caption = tag("caption", "Rows: actual. Columns: predicted.")
    body = tag("tbody", list(map(row, classes)))
    return tag(
        "div.scroll", tag("table.matrix.many" if many else "table.matrix", caption, head, body)
    )


def _cell(times: int, share: float, right: bool) -> Html:
    if not times:
        return tag("td")
    opacity = 0.1 + 0.9 * share**0.5  # So that a rare mistake still shows.
    colour = f"rgb({'37 99 201' if right else '205 80 30'} / {opacity:.2f})"
    style = f"background:{colour};color:#fff" if opacity > 0.7 else f"background:{colour}"
    return tag("td", f"{times:,}", style=style, title=f"{share:.1%}")


def _against_actual(found: Predictions) -> Html | None:
    assert found.names
    step = -(-len(found.actual) // MAX_DOTS)
    actual, predicted = found.actual[::step].T.tolist(), found.predicted[::step].T.tolist()
    figures = [
        figure("", plots.against_actual(*each))
        for each in list(zip(actual, predicted, found.names, strict=True))[:MAX_TARGETS]
    ]
    shown = f"{len(actual[0]):,} of the " if step > 1 else "The "
    caption = f"{shown}{count(len(found.actual), f'{found.split} row')}. The line is no error."
    if len(found.names) > MAX_TARGETS:
        caption += f" These are the first {MAX_TARGETS} of {len(found.names)} targets."
    return section("Predicted against actual", grid(figures), note(caption))


def _importance(found: Importance) -> Html | None:
    title = "What the model relies on"
    if not found.rises:
        return section(title, note("Shuffling so many columns would have slowed the run."))
    ranked = sorted(found.rises.items(), key=lambda item: -item[1])
    top = max(ranked[0][1], 1e-12)

    def bars(items: list[tuple[str, float]]) -> Html:
        return tag(
            "div.bars",
            [
                (
                    tag("span", name),
                    tag("i", style=f"width:{max(rise, 0) / top:.1%}"),
                    tag("small", number(rise, top)),
                )
                for name, rise in items
            ],
        )

    rest = ranked[MAX_BARS:]
    return section(
        title,
        bars(ranked[:MAX_BARS]),
        folded(count(len(rest), "more column"), bars(rest)) if rest else None,
        note(
            f"Permutation importance: the rise in {metric_name(found.metric)} when a column is "
            f"shuffled among {count(found.rows, f'{found.split} row')}. Columns that carry the "
            "same information share their importance."
        ),
    )
