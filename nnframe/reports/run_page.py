"""The report of one training run."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nnframe.reports import evidence, plots
from nnframe.reports.evidence import Importance, Predictions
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
from nnframe.text import capital, count, duration, metric_name, number

SPLIT_COLOURS = {"train": plots.GREY, "validation": plots.COLOURS[0]}


@dataclass
class RunReport:
    title: str
    task: str
    metric: str  # The one to lead with.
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
        rows += f", for each of {self.members} models" * (self.members > 1)
        relied_on = self.importance and evidence.importance(self.importance)
        return page(
            "Training report",
            self.title,
            f"{self.task}. Rows: {rows}.",
            alert(result["error"].rpartition("\n\n")[2]) if result.get("error") else None,
            tiles(self._headlines()),
            section("Scores", self._scores()),
            section("Training", note(no_plots) if no_plots else self._curves(), self._epochs()),
            tag("div.pair", self._predictions(plotted=not no_plots), relied_on),
            section("Columns, as understood", self._columns()),
            tag("div.pair", section("Model", self._model()), self._gradient_check()),
            section("Settings", self._settings()),
        )

    def _split(self) -> str:
        """The most independent one that was scored."""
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
        remarks = (
            "Validation rows chose the epoch, so their scores are a little optimistic. "
            * ("validation" in metrics)
            + "Test rows were scored once, at the end. " * ("test" in metrics)
            + f"The baselines are scored on the {split} rows." * bool(baselines)
        )
        if self.result.get("refit"):
            remarks += " The scores are from before the refit: the saved model has seen every row."
        head = ["", *map(capital, columns)]
        return join(
            table([head, *rows], range(1, len(head)), names.index(self.metric)), note(remarks)
        )

    def _curves(self) -> Html | None:
        if not self.history:
            return None
        best, first = self.result.get("best_epoch", 0), self.history[0]
        splits = {split: c for split, c in SPLIT_COLOURS.items() if f"{split}_cost" in first}

        def values(key: str) -> list[float]:
            return [row.get(key, math.nan) for row in self.history]

        def both(metric: str) -> Html:
            curves = [
                Curve(values(f"{split}_{metric}"), colour, best * (split == "validation"))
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
            return evidence.confusion(self.predictions)
        return evidence.against_actual(self.predictions) if self.predictions and plotted else None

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
