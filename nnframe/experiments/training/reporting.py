"""The report of one training run."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from nnframe.backends.cpu import random_stream
from nnframe.config import yaml_text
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
from nnframe.experiments.training.drawing import cost_text, drawing, shape_text
from nnframe.experiments.training.mistakes import worst_photos
from nnframe.experiments.training.result import Result
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.shortfalls import shortfalls
from nnframe.metrics import higher_is_better
from nnframe.model import Graph
from nnframe.model.base import Model, outline
from nnframe.reports import markup, plots
from nnframe.reports.markup import Html, join, note, section, table, tag
from nnframe.reports.plots import Curve
from nnframe.text import capital, count, duration, metric_name, number, shortened, some

SPLIT_COLOURS = {"train": plots.GREY, "validation": plots.COLOURS[0]}
MAX_MATRIX = 30  # With more classes, the commonest mistakes are listed instead.
MAX_MISTAKES = 15
MAX_DOTS = 1000
MAX_TARGETS = 6
MAX_BARS = 15
MAX_CURVES = 14

# The budget for importances counts passes of a row, and not seconds, so that a run is repeatable.
SHARE = 0.1  # They get this share of the passes made in training, which cost three times as much.
FREE_PRODUCTS = 5e8  # Even the shortest run can spare this many multiplications.
REPEATS = 10
MIN_ROWS, MAX_ROWS = 30, 5000
MAX_VALUES = 4_000_000


@dataclass
class RunReport:
    """`record` is what result.json will hold. A run that failed has no `result`."""

    run: Run
    settings: dict[str, Any]
    record: dict[str, Any]
    result: Result | None

    def __post_init__(self) -> None:
        self.history, self.metric = self.run.history, self.run.data.target.headline
        keys = dict.fromkeys(key for row in self.history for key in row)
        self.keys = [key for key in keys if key.partition("_")[0] in SPLIT_COLOURS]
        self.metrics = self.record.get("metrics", {})
        self.split = "test" if "test" in self.metrics else "validation"
        self.best = self.record.get("best_epoch", self.run.best_epoch)
        self.members = len(self.run.models)

    def html(self, no_plots: str = "") -> str:
        """With `no_plots`, that sentence stands in for the plots."""
        no_plots = no_plots or ("" if plots.available() else plots.MISSING)
        rows = ", ".join(f"{n:,} {split}" for split, n in self.record["rows"].items() if n)
        if self.members > 1:
            rows += f", for each of {self.members} models"
        error, model = self.record.get("error"), self.run.model
        relied_on = self.result and _importance(self.run, self.result.evaluation.models)
        scored = self.result and self.result.evaluation.outputs.get(self.split)
        return markup.page(
            "Training report",
            title(self.settings["dataset"]),
            f"{_task(self.run.data.target)}. Rows: {rows}.",
            markup.alert(error.rpartition("\n\n")[2]) if error else None,
            markup.tiles(self._headlines()),
            section("Scores", self._scores()),
            section("Training", note(no_plots) if no_plots else self._curves(), self._epochs()),
            tag("div.pair", self._predictions(plotted=not no_plots), relied_on),
            worst_photos(self.run.data, self.split, *scored) if scored else None,
            section("Columns, as inferred", self._columns()),
            section("Graph", drawing(model)) if isinstance(model, Graph) else None,
            tag("div.pair", section("Model", self._model()), self._gradient_check()),
            section("Settings", self._settings()),
        )

    def _headlines(self) -> list[tuple[str, str, str]]:
        record, facts = self.record, []
        own = [metric.key for metric in self.run.metrics]
        names = headlines(self.run.data.target) or ["cost", *own]
        for split, scores in reversed(self.metrics.items()):
            rows = count(record["rows"][split], "row")
            if split == "validation" and self.members > 1:
                rows = "out of fold"
            linear = record["baselines"].get("linear", {}) if split == self.split else {}
            for name in names[:MAX_TARGETS]:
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

    def _scores(self) -> Html | None:
        if not self.metrics:
            return None
        baselines, columns = self.record["baselines"], dict(reversed(self.metrics.items()))
        columns |= {
            f"{name.replace('_', '-')} baseline": scores
            for name, scores in reversed(baselines.items())
        }
        names = sorted(self.metrics[self.split], key=self._place_of)
        rows = [
            [capital(metric_name(n)), *(number(s[n]) if n in s else "" for s in columns.values())]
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
            remarks += "The scores are from before the refit: the saved model has seen every row."
        remarks += " ".join(positive_notes(self.run.data.target))
        advice = self.result.evaluation.advice if self.result else []
        head = ["", *map(capital, columns)]
        listed = table([head, *rows], range(1, len(head)), names.index(self.metric))
        alerts = (
            [markup.alert(message) for message in shortfalls(self.result)] if self.result else []
        )
        return join(listed, note(remarks.strip()), *map(note, advice), alerts)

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

        mark = f"repeating-linear-gradient(90deg, {plots.TEXT} 0 4px, #fff 0 6px)"
        rate = plots.by_epoch([Curve(values("learning_rate"), plots.TEXT)])
        names = list(dict.fromkeys(key.partition("_")[2] for key in self.keys))[:MAX_CURVES]
        validated = (key for key in self.keys if key.startswith("validation_"))
        scores = {*self.run.data.target.metrics(), *(key.partition("_")[2] for key in validated)}
        captions = {
            name: capital(metric_name(name)) if name in scores else f"Added cost: {name}"
            for name in names
        } | {"cost": "Loss"}
        figures = [markup.figure(caption, both(name)) for name, caption in captions.items()]
        figures.append(markup.figure("Learning rate", rate))
        legend = markup.legend([*splits.items(), (f"best epoch: {best}", mark)])
        return join(legend, markup.grid(figures))

    def _epochs(self) -> Html | None:
        if not self.history:
            return None
        best, last, keys = self.best, len(self.history), self.keys
        epochs = sorted({*range(1, last, -(-last // 100)), best or 1, last})
        rows = [[n, *(number(self.history[n - 1].get(key)) for key in keys)] for n in epochs]
        head = ["Epoch", *(capital(key.replace("_", " ")) for key in keys)]
        marked = epochs.index(best) if best else None
        return markup.folded("As a table", table([head, *rows], range(1, len(head)), marked))

    def _predictions(self, plotted: bool) -> Html | None:
        if not self.result or self.split not in self.result.evaluation.outputs:
            return None
        outputs, rows = self.result.evaluation.outputs[self.split]
        split, pieces, sections = self.split, self.run.data.target.split(outputs), []
        for name, part in itertools.islice(self.run.data.parts().items(), MAX_TARGETS):
            target, y, own = part.target, part.y[rows], pieces[name]
            if isinstance(target, Classes):
                chosen, labels = target.indices(own)[y >= 0], list(map(str, target.labels))
                sections.append(_confusion(split, name, y[y >= 0], chosen, labels))
            elif isinstance(target, Values) and plotted:
                actual, predicted = (target.decode(v).reshape(-1, target.width()) for v in (y, own))
                names = [name] if name and target.width() == 1 else target.names
                sections.append(_against_actual(split, name, actual, predicted, names))
        return join(sections)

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
        tally = ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items()) or "none"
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
            [markup.alert(finding["message"]) for finding in check["findings"]],
            markup.long_table(("Layer", "Gradient", "Verdict", "Error"), rows, "gradient", (3,), 8),
            note(f"Gradients were compared with finite differences before training: {tally}."),
        )

    def _settings(self) -> Html:
        record, config = self.record, tag("pre", yaml_text.dump(self.settings))
        versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
        hashes = ", ".join(f"{name} {digest}" for name, digest in record["hashes"].items())
        facts = f"Seed {record['seed']}; {record['kernels']} kernels; {versions}. Hashes: {hashes}."
        return join(markup.folded("config.yaml, which reruns this experiment", config), note(facts))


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


def _of(title: str, output: str) -> str:
    return f"{title}: {output}" if output else title


def _confusion(
    split: str, output: str, actual: np.ndarray, predicted: np.ndarray, labels: list[str]
) -> Html | None:
    pairs, counts = np.unique(actual * len(labels) + predicted, return_counts=True)
    cells = {divmod(int(pair), len(labels)): int(n) for pair, n in zip(pairs, counts, strict=True)}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    mistakes = sum(cells[pair] for pair in wrong)
    tally = f"{mistakes:,} of {len(actual):,} {split} predictions are wrong."
    if len(labels) <= MAX_MATRIX:
        shade = "The shade is a cell's share of its row."
        title = _of("Confusion matrix", output)
        return section(title, _matrix(labels, cells), note(f"{tally} {shade}"))
    rows = [(labels[a], labels[b], f"{cells[a, b]:,}") for a, b in wrong[:MAX_MISTAKES]]
    listed = table([("Actual", "Predicted", "Times"), *rows], [2])
    return section(_of("Commonest mistakes", output), listed if rows else None, note(tally))


def _matrix(labels: list[str], cells: dict[tuple[int, int], int]) -> Html:
    many, classes = len(labels) > 6, range(len(labels))
    upright = len(labels) * min(max(map(len, labels)), 20) > (3 * len(labels) if many else 36)

    def heading(label: str, turned: bool = False) -> Html:
        text = tag("span.upright" if turned else "span", shortened(label, 20))
        return tag("th", text, title=label)

    def row(actual: int) -> Html:
        counts = [cells.get((actual, predicted), 0) for predicted in classes]
        shaded = [_cell(n, n / max(sum(counts), 1), i == actual) for i, n in enumerate(counts)]
        return tag("tr", heading(labels[actual]), shaded)

    head = tag("thead", tag("tr", tag("th"), [heading(label, upright) for label in labels]))
    caption = tag("caption", "Rows: actual. Columns: predicted.")
    body = tag("tbody", list(map(row, classes)))
    selector = "table.matrix.many" if many else "table.matrix"
    return tag("div.scroll", tag(selector, caption, head, body))


def _cell(times: int, share: float, right: bool) -> Html:
    if not times:
        return tag("td")
    opacity = 0.1 + 0.9 * share**0.5  # The root keeps a rare mistake visible.
    colour = f"rgb({'37 99 201' if right else '205 80 30'} / {opacity:.2f})"
    style = f"background:{colour};color:#fff" if opacity > 0.7 else f"background:{colour}"
    return tag("td", f"{times:,}", style=style, title=f"{share:.1%}")


def _against_actual(
    split: str, output: str, actual: np.ndarray, predicted: np.ndarray, names: list[str]
) -> Html | None:
    step = -(-len(actual) // MAX_DOTS)
    xs, ys, figures = actual[::step].T, predicted[::step].T, []
    for name, x, y in zip(names[:MAX_TARGETS], xs, ys, strict=False):
        if (known := ~np.isnan(x)).any():
            plot = plots.against_actual(x[known].tolist(), y[known].tolist(), name)
            figures.append(markup.figure("", plot))
    shown = f"{len(xs[0]):,} of the " if step > 1 else "The "
    caption = f"{shown}{count(len(actual), f'{split} row')}. The line is no error."
    if len(names) > MAX_TARGETS:
        caption += f" These are the first {MAX_TARGETS} of {len(names)} targets."
    return section(_of("Predicted against actual", output), markup.grid(figures), note(caption))


def _importance(run: Run, models: list[Model]) -> Html | None:
    """Permutation importance (Breiman, 2001). All inputs of a table's column move together."""
    data, title = run.data, "What the model relies on"
    slices = getattr(data.encoder, "slices", None)
    metrics = {
        name: "log_loss" if isinstance(part, Classes) else "rmse"
        for name, part in itertools.islice(data.target.named_parts().items(), MAX_TARGETS)
        if isinstance(part, Classes | Values)
    }
    if not (slices and metrics):
        return None
    split, rows = "test", data.rows["test"]
    if not len(rows):  # The other members have trained on these rows.
        split, rows, models = "validation", run.plan.members[0].held_out, models[:1]
    if len(rows) < 2:
        return None
    affordable = min(_budget(run) // (len(slices) + 1), MAX_ROWS * len(models))
    if affordable < MIN_ROWS:
        return section(title, note("Shuffling so many columns would have slowed the run."))
    models = models[: affordable // MIN_ROWS]
    width = max(data.x.shape[1], math.prod(run.model.root.output_shape))
    size = min(affordable // len(models), REPEATS * len(rows), MAX_VALUES // width + 2)

    rng = random_stream(run.model.backend.rng_seed, "importance")
    sample = np.resize(rng.permutation(rows), size)  # Few rows are each shuffled several times.
    x, y, order = data.inputs(sample), data.y[sample], rng.permutation(size)

    def score() -> np.ndarray:
        outputs = np.asarray(sum(model.infer(x)[0] for model in models) / len(models))
        keys, weights = itertools.starmap(dotted_name, metrics.items()), data.weights_of(sample)
        return np.array([data.target.score(outputs, y, weights, key)[key] for key in keys])

    intact, rises = score(), {}
    for column, part in slices.items():
        original = x[:, part].copy()
        x[:, part] = original[order]
        rises[column] = score() - intact
        x[:, part] = original
    sections = []
    for i, (output, metric) in enumerate(metrics.items()):
        if np.isnan(intact[i]):  # None of these rows has that target.
            continue
        remark = (
            f"Permutation importance: the rise in {metric_name(metric)} when a column is shuffled "
            f"among {count(min(size, len(rows)), f'{split} row')}. Columns that carry the same "
            "information share their importance."
        )
        bars = _bars({column: rise[i] for column, rise in rises.items()})
        sections.append(section(_of(title, output), bars, note(remark)))
    return join(sections)


def _bars(rises: dict[str, float]) -> Html:
    ranked = sorted(rises.items(), key=lambda item: -item[1])
    top, bars = max(ranked[0][1], 1e-12), []
    for name, rise in ranked:
        bar = tag("i", style=f"width:{max(rise, 0) / top:.1%}")
        bars.append((tag("span", name), bar, tag("small", number(rise, top))))
    rest = bars[MAX_BARS:]
    more = markup.folded(count(len(rest), "more column"), tag("div.bars", rest)) if rest else None
    return join(tag("div.bars", bars[:MAX_BARS]), more)


def _budget(run: Run) -> int:
    trained = run.epoch * sum(len(fold.train) for fold in run.plan.members)
    parameters = sum(parameter.size for parameter in run.model.parameters())
    return int(SHARE * trained + FREE_PRODUCTS / max(parameters, 10_000))
