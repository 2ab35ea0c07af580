"""The report of one training run."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from nnframe.config import yaml_text
from nnframe.datasets.data import ReadCells
from nnframe.datasets.table.inference import RANGES
from nnframe.datasets.targets import (
    Classes,
    NamedTargets,
    RawOutputs,
    Target,
    Tokens,
    Values,
    dotted_name,
    headlines,
    positive_notes,
)
from nnframe.errors import brief, ignore_warnings
from nnframe.experiments.training.drawing import cost_text, drawing, shape_text
from nnframe.experiments.training.failures import failures
from nnframe.experiments.training.held_out import MAX_TARGETS, HeldOut, held_out
from nnframe.experiments.training.importance import Importance, importance
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.shortfalls import MARGINS, shortfalls
from nnframe.metrics import higher_is_better
from nnframe.model import Graph
from nnframe.model.base import outline
from nnframe.reports import markup, plots
from nnframe.reports.markup import Html, join, note, section, table, tag
from nnframe.reports.plots import Curve
from nnframe.reports.verdict import verdict
from nnframe.text import capital, count, duration, metric_name, number, percent, score, some

SPLIT_COLOURS = {"train": plots.GREY, "validation": plots.COLOURS[0]}
WORST_FIRST = "failed", "inconclusive", "skipped", "passed"  # These are the verdicts on gradients.
MAX_CURVES = 14
DATA_FIELDS = {"Table": ("path", "test_path"), "Arrays": ("x", "y")}
NOT_PLOTTED = "Trials are not plotted. The sweep's page has the curves of the best."


@dataclass
class RunReport:
    """`record` is what result.json will hold. A run that failed has no `result`."""

    run: Run
    settings: dict[str, Any]
    record: dict[str, Any]
    result: Result | None
    read_cells: ReadCells | None

    def __post_init__(self) -> None:
        self.history, self.metric = self.run.history, self.run.data.target.headline
        keys = dict.fromkeys(key for row in self.history for key in row)
        self.keys = [key for key in keys if key.partition("_")[0] in SPLIT_COLOURS]
        self.metrics = self.record.get("metrics", {})
        self.split = "test" if "test" in self.metrics else "validation"
        self.best = self.record.get("best_epoch", self.run.best_epoch)
        self.members = len(self.run.models)

    def html(self, sweep_page: str = "") -> str:
        """A sweep's trial links to `sweep_page`, and has no plots."""
        no_plots = NOT_PLOTTED if sweep_page else "" if plots.available() else plots.MISSING
        rows = ", ".join(f"{n:,} {split}" for split, n in self.record["rows"].items() if n)
        if self.members > 1:
            rows += f", for each of {self.members} models"
        error, model, check = self.record.get("error"), self.run.model, self._gradient_check()
        scored, validation, relied_on, warnings = [], [], Importance(), self.record["warnings"]
        if self.result:
            evaluation = self.result.evaluation
            scored, validation = (held_out(evaluation, s) for s in (self.split, "validation"))
            with ignore_warnings():  # They would be of shuffled rows.
                relied_on = importance(self.run, evaluation.models)
            warnings = [*warnings, *shortfalls(self.result)]
        rest = len(scored) - MAX_TARGETS
        del scored[MAX_TARGETS:], validation[MAX_TARGETS:]
        judged_by = {  # Each target's usual metric, and the one that its verdict speaks of.
            dotted_name(own.name, own.metric): dotted_name(own.name, self._judged_by(own))
            for own in scored
        }
        failed = not (self.record["gradient_check"] or {}).get("passed", True)
        return markup.page(
            markup.back_to_sweep(sweep_page) if sweep_page else "Training report",
            title(self.settings["dataset"]),
            f"{_task(self.run.data.target)}. Rows: {rows}.",
            markup.alert(error.rpartition("\n\n")[2]) if error else None,
            check if failed else None,
            section("How good it is", self._verdicts(scored, rest)),
            markup.warnings(warnings),
            markup.tiles(self._headlines(judged_by)),
            section("Scores", self._scores(judged_by)),
            failures(scored, validation, self.read_cells, relied_on.columns, not no_plots),
            tag("div.pair", relied_on.html),
            section("Training", note(no_plots) if no_plots else self._curves(), self._epochs()),
            section("Columns, as inferred", self._columns()),
            section("Graph", drawing(model)) if isinstance(model, Graph) else None,
            tag("div.pair", section("Model", self._model()), None if failed else check),
            section("Settings", self._settings()),
        )

    def _verdicts(self, scored: list[HeldOut], rest: int) -> Html | None:
        """`rest` is the number of targets that are left out."""
        if not self.result:
            return None
        if not self.metrics:
            return tag("p.verdict", "No rows were held out, so how good the model is is unknown.")
        rows = len(self.result.evaluation.outputs[self.split][1])
        if not scored:
            cost = self.metrics[self.split]["cost"]
            return verdict("cost", cost, {}, count(rows, f"{self.split} row"))
        remarks = []
        if rest > 0:
            remarks.append(f"The table of scores has {count(rest, 'more target')}.")
        if self.split == "validation":
            remarks.append("There are no test rows, and validation scores are a little optimistic.")
        if self.run.data.class_weights is not None:
            remarks.append("The baselines have no class weights, which may explain a lead.")
        splitter = self.run.data.splitter
        related = splitter.groups is not None or splitter.times is not None
        if related and any(own.is_single and self._judged_by(own) == own.metric for own in scored):
            remarks.append("An interval assumes independent rows, so here it may be too narrow.")
        return join(list(map(self._verdict, scored)), note(" ".join(remarks)))

    def _judged_by(self, scored: HeldOut) -> str:
        """A threshold or class weights give up some accuracy, so they are judged by their aim."""
        if getattr(scored.target, "threshold", None) is not None:
            return aim if isinstance(aim := self.settings["threshold"], str) else "f1"
        return scored.metric if scored.data.class_weights is None else "balanced_accuracy"

    def _verdict(self, scored: HeldOut) -> Html:
        target, metric = scored.target, self._judged_by(scored)
        more = self._on_classes(scored.name, target) if isinstance(target, Classes) else ""
        key = dotted_name(scored.name, metric)
        rows = count(int(np.count_nonzero(scored.errors[1])), f"{self.split} row")
        interval = scored.interval() if metric == scored.metric else None
        value = self.metrics[self.split][key]
        return verdict(key, value, self._baselines(key), rows, interval, more)

    def _baselines(self, key: str) -> dict[str, float]:
        return {kind: own[key] for kind, own in self.record["baselines"].items() if key in own}

    def _on_classes(self, name: str, target: Classes) -> str:
        """Says what accuracy hides: how the positive class and the probabilities fare."""
        keys = (dotted_name(name, metric) for metric in ("recall", "precision", "log_loss"))
        recall, precision, loss = (self.metrics[self.split].get(key, math.nan) for key in keys)
        text = ""
        if recall >= 0 and target.positive is not None:
            label = brief(target.labels[target.positive])
            text = f"It finds {percent(recall)} of the class {label}"
            text += f", with a precision of {percent(precision)}. " if recall else ". "
        best = min(self._baselines(dotted_name(name, "log_loss")).values(), default=math.nan)
        if loss * MARGINS["linear"] < best:
            text += (
                f"Its probabilities have a lower log loss than any baseline's: {number(loss)} "
                f"against {number(best)}."
            )
        return text

    def _headlines(self, judged_by: dict[str, str]) -> list[tuple[str, str, str]]:
        record, facts = self.record, []
        own = [metric.key for metric in self.run.metrics]
        names = headlines(self.run.data.target) or ["cost", *own]
        for split, scores in reversed(self.metrics.items()):
            rows = count(record["rows"][split], "row")
            if split == "validation" and self.members > 1:
                rows = "out of fold"
            linear = record["baselines"].get("linear", {}) if split == self.split else {}
            for name in (judged_by.get(each, each) for each in names[:MAX_TARGETS]):
                remark = f"linear baseline {number(linear[name])}" if name in linear else rows
                facts.append(
                    (f"{capital(split)} {metric_name(name)}", number(scores[name]), remark)
                )
            if names[1:]:  # There is room for one split only.
                break
        if self.best:
            facts.append(("Best epoch", f"{self.best:,}", f"of {len(self.history):,}"))
        facts.append(("Time", duration(record["seconds"]), count(record["threads"], "thread")))
        return facts

    def _scores(self, judged_by: dict[str, str]) -> Html | None:
        if not self.metrics:
            return None
        baselines, columns = self.record["baselines"], dict(reversed(self.metrics.items()))
        columns |= {
            f"{name.replace('_', '-')} baseline": scores
            for name, scores in reversed(baselines.items())
        }
        names = sorted(self.metrics[self.split], key=self._place_of)
        rows = [
            [capital(metric_name(n)), *(score(n, s[n]) if n in s else "" for s in columns.values())]
            for n in names
        ]
        remarks = ""
        if "validation" in self.metrics:
            remarks += "Validation rows chose the epoch, so their scores are a little optimistic. "
        if "test" in self.metrics:
            remarks += "Test rows were scored once, at the end. "
        if baselines:
            remarks += f"The baselines are scored on the {self.split} rows. "
        if self.record.get("refit"):
            remarks += "The scores are from before the refit: the saved model has seen every row. "
        remarks += " ".join(positive_notes(self.run.data.target))
        head = ["", *map(capital, columns)]
        marked = names.index(judged_by.get(self.metric, self.metric))
        listed = table([head, *rows], range(1, len(head)), marked)
        return join(listed, note(remarks.strip()))

    def _place_of(self, metric: str) -> tuple[int, bool]:
        """An output's metrics stand together, before its cost. The whole model's come last."""
        output, _, name = metric.rpartition(".")
        outputs = [*self.run.data.target.named_parts(), output]
        return outputs.index(output), name == "cost"

    def _curves(self) -> Html | None:
        if not self.history:
            return None
        best, first = self.best, self.history[0]
        splits = {split: c for split, c in SPLIT_COLOURS.items() if f"{split}_cost" in first}

        def values(key: str) -> list[float]:
            return [row.get(key, math.nan) for row in self.history]

        def both(metric: str) -> Html:
            curves = [
                Curve(values(f"{split}_{metric}"), colour, best if split == "validation" else 0)
                for split, colour in splits.items()
                if f"{split}_{metric}" in self.keys
            ]
            return plots.by_epoch(curves, best, log=not higher_is_better(metric, self.run.metrics))

        mark = "repeating-linear-gradient(90deg, var(--soft) 0 4px, transparent 0 6px)"
        names = list(dict.fromkeys(key.partition("_")[2] for key in self.keys))[:MAX_CURVES]
        validated = (key for key in self.keys if key.startswith("validation_"))
        scores = {*self.run.data.target.metrics(), *(key.partition("_")[2] for key in validated)}
        captions = {
            name: capital(metric_name(name)) if name in scores else f"Added cost: {name}"
            for name in names
        } | {"cost": "Loss"}
        figures = [markup.figure(caption, both(name)) for name, caption in captions.items()]
        rates, remark = values("learning_rate"), ""
        if len(set(rates)) > 1:
            plot = plots.by_epoch([Curve(rates, plots.TEXT)])
            figures.append(markup.figure("Learning rate", plot))
        else:
            remark = f"Each epoch ended with a learning rate of {rates[0]:.4g}."
        keys = [(split, plots.themed(colour)) for split, colour in splits.items()]
        legend = markup.legend([*keys, (f"best epoch: {best}", mark)])
        return join(legend, markup.grid(figures), note(remark))

    def _epochs(self) -> Html | None:
        if not self.history:
            return None
        best, last, keys = self.best, len(self.history), self.keys
        epochs = sorted({*range(1, last, -(-last // 100)), best or 1, last})
        rows = [[n, *(number(self.history[n - 1].get(key)) for key in keys)] for n in epochs]
        head = ["Epoch", *(capital(key.replace("_", " ")) for key in keys)]
        marked = epochs.index(best) if best else None
        return markup.folded("As a table", table([head, *rows], range(1, len(head)), marked))

    def _columns(self) -> Html | None:
        rows = [(each["column"], each["kind"], each["reason"]) for each in self.run.data.columns]
        if not rows:
            return None
        return join(
            markup.long_table(("Column", "Taken as", "Notes"), rows, "column"), note(RANGES)
        )

    def _model(self) -> Html:
        model, layers = self.run.model, outline(self.run.model.root)
        rows = [(name, shape_text(shape), f"{n:,}") for name, shape, n in layers]
        costs = [cost_text(head) for head in model.heads().values() if head.cost]
        remark = (
            f"{count(sum(n for _, _, n in layers), 'parameter')}. "
            f"{type(model.learning_rule).__name__} minimizes {' + '.join(costs)}, "
            f"in batches of {self.settings['batch_size']:,}."
        )
        if self.members > 1:
            remark += f" {self.members} such models are averaged; each validates on other rows."
        if frozen := getattr(self.run.data.encoder, "frozen", None):
            remark += f" The inputs are the features of {frozen.model}, which is frozen."
        listed = markup.long_table(("Layer", "Output", "Parameters"), rows, "layer", (1, 2))
        return join(listed, note(remark))

    def _gradient_check(self) -> Html | None:
        title, check = "Gradient check", self.record["gradient_check"]
        if not check:
            return section(title, note("It was turned off for this run."))
        verdicts = Counter(row["verdict"] for row in check["rows"])
        shown = max(verdicts["failed"], 8)
        tally = ", ".join(f"{n} {name}" for name, n in verdicts.items()) or "none"
        rows = [
            (
                row["where"],
                row["wrt"],
                tag(f"span.{row['verdict']}", row["verdict"], title=row["note"] or None),
                "" if row["error"] is None else f"{row['error']:.0e}",
            )
            for row in sorted(check["rows"], key=lambda row: WORST_FIRST.index(row["verdict"]))
        ]
        return section(
            title,
            [markup.alert(finding["message"]) for finding in check["findings"]],
            markup.long_table(
                ("Layer", "Gradient", "Verdict", "Error"), rows, "gradient", (3,), shown
            ),
            note(f"Gradients were compared with finite differences before training: {tally}."),
        )

    def _settings(self) -> Html:
        record, config = self.record, tag("pre", shown_config(self.settings))
        versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
        hashes = ", ".join(f"{name} {digest}" for name, digest in record["hashes"].items())
        facts = f"Seed {record['seed']}; {record['kernels']} kernels; {versions}. Hashes: {hashes}."
        return join(markup.folded("config.yaml, which reruns this experiment", config), note(facts))


def shown_config(settings: dict[str, Any]) -> str:
    """The settings as YAML for a page, which is passed on, and so holds no rows given as lists."""

    def shown(value: Any, is_data: bool = False) -> Any:
        if isinstance(value, dict):
            fields = DATA_FIELDS.get(str(value.get("type")), ())
            return {key: shown(own, is_data or key in fields) for key, own in value.items()}
        if is_data and isinstance(value, list):
            return f"<{count(len(value), 'row')}, in config.yaml>"
        return value

    return yaml_text.dump(shown(settings))


def title(dataset: dict[str, Any]) -> str:
    """Says what is predicted from what, as far as a dataset's settings tell."""
    files = (dataset.get(name) for name in ("path", "images", "x"))
    file = next((f for f in files if isinstance(f, str) and not f.startswith("<")), None)
    source = PurePath(file).name if file else dataset["type"].rpartition(":")[2]
    if (target := dataset.get("target")) is None:
        return f"Learning from {source}"
    targets = target if isinstance(target, list) else [target]
    names = [name if isinstance(name, str) else f"column {name}" for name in targets]
    return f"Predicting {some(names)} from {source}" if file else f"Predicting {some(names)}"


def _task(target: Target) -> str:
    width = target.width()
    if isinstance(target, NamedTargets):
        return some([f"{name}: {_task(part).lower()}" for name, part in target.parts.items()], 6)
    if isinstance(target, RawOutputs):
        return "Raw outputs"
    if isinstance(target, Tokens):
        return f"The next of {width:,} tokens"
    if isinstance(target, Classes):
        return f"Classification into {width:,} classes"
    if isinstance(target, Values):
        return f"Regression on {width:,} targets" if width > 1 else "Regression"
    return count(width, "yes-or-no answer")
