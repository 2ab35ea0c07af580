"""Plots as inline SVG, from matplotlib without pyplot. Their text stays text."""

import importlib
import io
import math
import re
import statistics
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnframe.reports.markup import Html
from nnframe.text import abbreviated, shortened

MISSING = "For plots, install matplotlib: pip install 'nnframe[plot]'"

COLOURS = "#2563c9", "#e07b1a", "#17936a", "#c2408f", "#7a5bd0", "#8a6d3b"
GREY, TEXT, GRID = "#9aa5b4", "#5b6776", "#e9ecf1"
# These colours are replaced by those of the page's theme.
THEMED = {COLOURS[0]: "blue", TEXT: "soft", GRID: "line", "#ffffff": "paper"}
FAR = 5  # A point this many times as far from the best as most others is off the scale.
LOG_RATIO = 30  # Values further apart than this get a logarithmic axis.

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nnframe",  # Or each plot of the same data would have other ids.
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": TEXT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": TEXT,
    "ytick.color": TEXT,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.6,
}

_lock = threading.Lock()  # matplotlib's settings are global.


class Curve(NamedTuple):
    values: Sequence[float]  # One for each epoch.
    colour: str
    best: int = 0  # An epoch to mark, counting from 1.


def available() -> bool:
    """Whether matplotlib can be imported. The first call takes most of a report's time."""
    try:
        importlib.import_module("matplotlib.figure")
    except ImportError:
        return False
    return True


def by_epoch(
    curves: Sequence[Curve], best: int = 0, log: bool = False, ceiling: float | None = None
) -> Html:
    """`best` is an epoch to rule a line at. `log` allows a logarithmic axis."""

    def draw(axes: Any) -> None:
        for values, colour, own in curves:
            marked = [own - 1] if own else [0] if len(values) == 1 else []
            epochs = range(1, len(values) + 1)
            axes.plot(epochs, values, "o-", color=colour, markevery=marked, ms=6, mec="white")
        if best:
            axes.axvline(best, color=TEXT, linewidth=0.8, linestyle=(0, (3, 3)), zorder=1.9)
        every = np.concatenate([curve.values for curve in curves])
        if ceiling:
            every = every[every <= ceiling]
            axes.set_ylim(every.min() / 1.1, 1.05 * ceiling)
        if log and _spans_decades(every):
            _logarithmic(axes, "y")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.xaxis.grid(False)
        axes.set_xlabel("epoch")

    return _svg(draw)


def ceiling_of(curves: Sequence[Curve]) -> float | None:
    """Where a plot of losses ends, if some curve rises so far that it would flatten the others."""
    known = [[value for value in curve.values if math.isfinite(value)] for curve in curves]
    if len(known := list(filter(None, known))) < 2 or min(map(min, known)) < 0:
        return None
    # The first epoch of a run that learns is its worst, and is never cut off.
    limit = FAR * statistics.median_low(values[0] for values in known)
    tops = list(map(max, known))
    return max(top for top in tops if top <= limit) if min(tops) <= limit < max(tops) else None


def off_scale(scores: Sequence[float]) -> list[bool]:
    """Which of the scores would flatten a plot of the others. The first is the best."""
    gaps = [abs(score - scores[0]) for score in scores]
    usual = sorted(filter(None, gaps)) or [0]
    return [gap > FAR * usual[3 * (len(usual) - 1) // 4] for gap in gaps]


def against_actual(actual: Sequence[float], predicted: Sequence[float], name: str) -> Html:
    def draw(axes: Any) -> None:
        ends = [min(*actual, *predicted), max(*actual, *predicted)]
        axes.plot(ends, ends, color=GREY, linewidth=1)
        opacity = 0.7 if len(actual) < 300 else 0.3
        axes.plot(actual, predicted, "o", color=COLOURS[0], ms=4, mew=0, alpha=opacity)
        axes.set(xlabel=f"actual {shortened(name, 40)}", ylabel="predicted")

    return _svg(draw, (4.8, 3.9), left=0.15)


def against_setting(
    dots: Sequence[tuple[float, float]],
    far: Sequence[float],
    lost: Sequence[float],
    choices: Sequence[str],
    log: bool,
    higher_is_better: bool,
) -> Html:
    """Each dot is a value and its score, the best first. With `choices`, a value is an index.

    The values whose score is `far` off the scale, or was `lost`, are marked at the worse edge.
    """
    (values, scores), edge = zip(*dots, strict=True), 0 if higher_is_better else 1

    def draw(axes: Any) -> None:
        axes.plot(values[1:], scores[1:], "o", color=GREY, ms=5, mew=0, alpha=0.8)
        axes.plot(values[:1], scores[:1], "o", color=COLOURS[0], ms=8, mec="white")
        for own, marker in (far, "v^"[edge]), (lost, "x"):
            style = {"color": COLOURS[1], "clip_on": False, "transform": axes.get_xaxis_transform()}
            axes.plot(own, [edge] * len(own), marker, **style)
        axes.margins(y=0.12)
        if choices:
            step = len(choices) // 12 + 1
            labels = abbreviated(choices[::step], 14)
            crowded = len(labels) * max(map(len, labels)) > 40
            slant = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
            axes.set_xticks(range(0, len(choices), step), labels, **slant)
            axes.set_xlim(-0.5, len(choices) - 0.5)
        elif log:
            _logarithmic(axes, "x")

    return _svg(draw)


def themed(style: str) -> str:
    """Some CSS, with the page's own variables in place of the colours that a theme changes."""
    for colour, name in THEMED.items():
        style = style.replace(colour, f"var(--{name})")
    return style


def _spans_decades(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return len(values) > 0 and 0 < values.min() < values.max() / LOG_RATIO


def _logarithmic(axes: Any, name: str) -> None:
    from matplotlib.ticker import LogLocator

    axes.set(**{f"{name}scale": "log"})
    low, high = getattr(axes, f"get_{name}lim")()
    steps = (1,) if high > 300 * low else (1, 3) if high > 10 * low else (1, 2, 3, 5, 7)
    getattr(axes, f"{name}axis").set_major_locator(LogLocator(subs=steps, numticks=7))
    axes.minorticks_off()


def _tick(value: float, position: float) -> str:
    """Short enough for the margin."""
    if not 1e4 <= abs(value) < 1e9:
        return f"{round(value, 15):g}"
    return f"{value / 1e3:g}k" if abs(value) < 1e6 else f"{value / 1e6:g}M"


def _svg(
    draw: Callable[[Any], None], size: tuple[float, float] = (3.8, 2.7), left: float = 0.14
) -> Html:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    text = io.StringIO()
    style: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"} | STYLE
    with _lock, matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
        # Fixed margins, because working them out would draw everything twice.
        figure, bottom = Figure(size), 0.48 / size[1]
        axes = figure.add_axes((left, bottom, 0.97 - left, 0.96 - bottom))
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        draw(axes)
        for axis in axes.xaxis, axes.yaxis:
            if not isinstance(axis.get_major_formatter(), FuncFormatter):
                axis.set_major_formatter(_tick)
        figure.savefig(text, format="svg", transparent=True)
    svg = re.sub(r"(?s)^.*?(?=<svg)|<metadata>.*?</metadata>", "", text.getvalue())
    svg = re.sub(r'style="[^"<>]*"(?=[^<>]*>)', lambda style: themed(style[0]), svg)
    return Html(re.sub(r'<g id="\w+"', "<g", svg))  # Every plot has a figure_1; ids must differ.
