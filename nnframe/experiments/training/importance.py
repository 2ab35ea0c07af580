"""Permutation importance (Breiman, 2001). All inputs of a table's column move together."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from nnframe.backends.cpu import random_stream
from nnframe.datasets.targets import Classes, Values, dotted_name
from nnframe.experiments.training.held_out import MAX_TARGETS
from nnframe.experiments.training.run import Run
from nnframe.model.base import Model
from nnframe.reports import markup
from nnframe.reports.markup import Html, join, note, section, tag
from nnframe.text import count, metric_name, number

MAX_BARS = 15

# The budget for importances counts passes of a row, and not seconds, so that a run is repeatable.
SHARE = 0.1  # They get this share of the passes made in training, which cost three times as much.
FREE_PRODUCTS = 5e8  # Even the shortest run can spare this many multiplications.
REPEATS = 10
MIN_ROWS, MAX_ROWS = 30, 5000
MAX_VALUES = 4_000_000


class Importance(NamedTuple):
    html: Html | None = None
    columns: tuple[str, ...] = ()  # The first output's most important column comes first.


def importance(run: Run, models: list[Model]) -> Importance:
    data, title = run.data, "What the model relies on"
    slices = getattr(data.encoder, "slices", None)
    metrics = {
        name: "log_loss" if isinstance(part, Classes) else "rmse"
        for name, part in itertools.islice(data.target.named_parts().items(), MAX_TARGETS)
        if isinstance(part, Classes | Values)
    }
    if not (slices and metrics):
        return Importance()
    split, rows = "test", data.rows["test"]
    if not len(rows):  # The other members have trained on these rows.
        split, rows, models = "validation", run.plan.members[0].held_out, models[:1]
    if len(rows) < 2:
        return Importance()
    affordable = min(_budget(run) // (len(slices) + 1), MAX_ROWS * len(models))
    if affordable < MIN_ROWS:
        return Importance(section(title, note("Shuffling so many columns would slow the run.")))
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
        sections.append(section(f"{title}: {output}" if output else title, bars, note(remark)))
    return Importance(join(sections), tuple(sorted(rises, key=lambda column: -rises[column][0])))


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
