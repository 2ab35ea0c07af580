"""Scores a model's outputs: by its costs, by the built-in metrics, and by the user's own."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nnframe.backends.memory import Workspace, by_blocks
from nnframe.component.user_classes import explain
from nnframe.costs import Cost, call_cost
from nnframe.datasets.data import Data
from nnframe.datasets.targets import Scores, Tokens, Weights, dotted_name, has_target
from nnframe.errors import NNFrameError, SettingError, suggest
from nnframe.experiments.training.step import Member
from nnframe.layers.calls import read_only
from nnframe.metrics import Metric
from nnframe.model.base import Model
from nnframe.model.heads import targets_of

MAX_LOGITS = 2**21  # A text is scored in blocks of rows that have about this many.


class Outputs(NamedTuple):
    values: np.ndarray
    rows: np.ndarray  # These are the rows that they belong to.
    added: np.ndarray  # This is what the layers added to each row's cost.


def scores_of(
    member: Member, scored: Outputs, cost_weights: Weights, own: list[Metric], names: list[str]
) -> Scores:
    """The costs and the named metrics, or all of them if the name is empty."""
    (outputs, rows, added), data = scored, member.data
    costs = {"cost": added} if isinstance(data.target, Tokens) else _row_costs(member, scored)
    scores, y = {}, data.y[rows]
    for name, each in costs.items():
        weights, output = cost_weights, name.removesuffix(".cost")
        # An output's own cost is that of the rows that have its target.
        if name != "cost" and output in (y.dtype.names or ()) and not has_target(y[output]).all():
            weights = has_target(y[output]) * (1.0 if weights is None else weights)
        counts = weights is None or weights.any()
        scores[name] = float(np.average(each, weights=weights)) if counts else np.nan
    for name in dict.fromkeys(names):
        scores |= data.target.score(outputs, y, data.weights_of(rows), name)
    for metric in own:
        if "" in names or metric.key in names:
            scores[metric.key] = _call_metric(metric, data, outputs, rows)
    return scores


def mean_of(members: list[Member], rows: np.ndarray) -> Outputs:
    """The mean of the members' outputs.

    For a text, `values` holds the rows' scores instead, and `added` their whole cost.
    """
    first = members[0]
    if not isinstance(target := first.data.target, Tokens):
        return _mean_of(members, rows)
    size = (MAX_LOGITS // math.prod(first.model.root.output_shape) + 1) * first.ranks.size
    scores, costs = [], []
    for block in np.split(rows, range(size, len(rows), size)):
        scored = _mean_of(members, block)
        scores.append(target.row_scores(scored.values, first.data.y[block]))
        costs.append(_row_costs(first, scored)["cost"])
    return Outputs(np.concatenate(scores), rows, np.concatenate(costs))


def _mean_of(members: list[Member], rows: np.ndarray) -> Outputs:
    total, added = members[0].outputs(rows)
    for member in members[1:]:
        own = member.outputs(rows)
        total += own[0]
        added += own[1]
    total /= len(members)
    return Outputs(total, rows, added / len(members))


def _row_costs(member: Member, scored: Outputs) -> dict[str, np.ndarray]:
    """Each row's `cost`, and its cost at each output if there are several."""
    (outputs, rows, added), data, batcher = scored, member.data, member.batcher
    heads, targets = member.model.heads(), member.targets[rows]

    def losses(name: str, cost: Cost, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        space = Workspace(batcher.ops, batcher.dtype)
        space.differentiates, outputs = False, np.ascontiguousarray(outputs)
        return call_cost(cost, outputs, targets_of(name, targets, space), space)[0].astype(float)

    costs = {"cost": added}
    pieces = data.target.split(outputs).values() if len(heads) > 1 else [outputs]
    for (name, head), piece in zip(heads.items(), pieces, strict=True):
        if head.cost:
            each = by_blocks(functools.partial(losses, name, head.cost), piece, targets)
            costs["cost"] = costs["cost"] + head.weight * each
            if len(heads) > 1:
                costs[f"{name}.cost"] = each
    return costs


def _call_metric(metric: Metric, data: Data, outputs: np.ndarray, rows: np.ndarray) -> float:
    """It gets the rows that have all the targets that it is given."""
    known = has_target(data.parts().get(metric.output or "", data).y[rows])
    if not known.any():
        return np.nan
    outputs, rows = outputs[known], rows[known]
    pieces, given = data.target.split(outputs), {}
    weights = np.ones(len(rows)) if (own := data.weights_of(rows)) is None else own
    for name, part in data.parts().items():
        if metric.output not in (None, "", name):
            continue
        truth, piece, per_row = part.target.metric_inputs(part.y[rows], pieces[name], weights)
        if part.values is not None:  # Undoing the standardising would blur a 0 or a 1.
            truth = part.values[rows].reshape(truth.shape)
        given[name] = truth, part.target.predicted(read_only(piece)), per_row
    arguments: Any = given.get(metric.output or "")
    if arguments is None:
        arguments = *({name: each[i] for name, each in given.items()} for i in (0, 1)), weights
    try:
        return float(metric(*arguments))
    except Exception as error:
        raise NNFrameError(
            f"The metric {type(metric).__name__} must return one number, but it failed: "
            f"{explain(error)}"
        ) from error


def check_metrics(own: list[Metric], data: Data) -> None:
    taken, outputs = ["cost", *data.target.metrics()], list(data.target.named_parts())
    for i, metric in enumerate(own):
        name, problem = type(metric).__name__, ""
        if not isinstance(getattr(metric, "higher_is_better", None), bool):
            problem = f"{name} must set higher_is_better to True or False."
        elif metric.output and metric.output not in outputs:
            hint = "Leave it out." if "" in outputs else suggest(metric.output, outputs)
            problem = f"no target has the name {metric.output!r}, which output gives. {hint}"
        elif metric.key in taken:
            problem = f"there is already a metric called {metric.key!r}. Use it, or rename {name}."
        if problem:
            raise SettingError(problem, ("metrics", i))
        taken.append(metric.key)


def metric_named(name: str, model: Model, data: Data, own: list[Metric], setting: str) -> str:
    """The key of the metric that a setting names. A user's may be named by its class too."""
    known = {dotted_name(m.output or "", type(m).__name__): m.key for m in own}
    costs = [f"{n}.cost" for n, cost in model.named_costs().items() if cost]
    keys = ["cost", *data.target.metrics(), *known.values()]
    keys += costs if len(model.named_costs()) > 1 else []
    if name not in keys and name not in known:
        raise SettingError(f"this task has no metric {name!r}. {suggest(name, keys)}", (setting,))
    return known.get(name, name)
