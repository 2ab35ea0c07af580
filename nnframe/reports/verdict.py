"""Says in words how a model's score compares with those of the baselines."""

import math
from collections.abc import Mapping

from nnframe.metrics import higher_is_better
from nnframe.reports.markup import Html, tag
from nnframe.text import metric_name, percent, score

BASELINES = {"linear": "a linear model", "last_value": "repeating the last value"}
CONSTANTS = {"accuracy": "always giving the commonest answer", "rmse": "always giving the mean"}
COMPARATIVES = {"accuracy": ("more accurate", "less accurate")}


def verdict(
    key: str,
    value: float,
    baselines: Mapping[str, float],
    rows: str,
    interval: tuple[float, float] | None = None,
    more: str = "",
) -> Html:
    """`key` names the metric, and `rows` what it was taken on. `more` ends the paragraph.

    Only the accuracy and the RMSE may have an `interval`.
    """
    output, _, metric = key.rpartition(".")
    subject = f"For {output}, the model" if output else "The model"
    if not math.isfinite(value):
        return tag("p.verdict", tag("b", f"{subject} has no {metric_name(metric)} on {rows}."))

    def shown(value: float) -> str:
        return percent(value) if metric.endswith("accuracy") else score(metric, value)

    sign = 1 if higher_is_better(metric) else -1
    names = BASELINES | {"constant": CONSTANTS.get(metric, "a constant guess")}
    rivals = [(own, names[kind]) for kind, own in baselines.items() if math.isfinite(own)]
    rivals.sort(key=lambda rival: -sign * rival[0])
    text = f"Its {metric_name(metric)} on {rows} is {shown(value)}"
    if interval:
        text += f" (95% interval: {shown(interval[0])} to {shown(interval[1])})"
    if not rivals:
        lead = f"{subject} has no baseline to beat."
        return tag("p.verdict", tag("b", lead), f" {text}. {more}".rstrip())
    listed = [f"{shown(own)} for {name}" for own, name in rivals]
    text += f", against {', '.join(listed[:-1])}{' and ' if listed[1:] else ''}{listed[-1]}."
    best, name = rivals[0]
    style, lead = _standing(metric, sign * (value - best), best, interval, name)
    if style == "passed" and metric == "accuracy":
        text += f" That is {percent((value - best) / (1 - best))} fewer mistakes than {name}."
    elif style == "passed":
        text += f" That is {percent(1 - value / best)} less error than {name}."
    return tag("p.verdict", tag(f"b.{style}", f"{subject} {lead}."), f" {text} {more}".rstrip())


def _standing(
    metric: str, lead: float, best: float, interval: tuple[float, float] | None, name: str
) -> tuple[str, str]:
    """The style and the words for a `lead` over the best baseline. Only a clear one beats it."""
    better, worse = COMPARATIVES.get(metric, ("better", "worse"))
    near = interval and interval[0] <= best <= interval[1]
    if abs(lead) <= 1e-9 * abs(best) or (near and lead < 0):
        return "failed", f"is no {better} than {name}"
    if lead < 0:
        return "failed", f"is {worse} than {name}"
    if near:
        return "", f"is not clearly {better} than {name}"
    return ("passed", "beats every baseline") if interval else ("", "is ahead of every baseline")
