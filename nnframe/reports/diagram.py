"""Boxes joined by arrows, as inline SVG, in rows from top to bottom (Sugiyama and others, 1981)."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from nnframe.reports.markup import Html, tag

CHARACTER, LINE = 7.3, 18  # The width of a character of the monospace font, and a line's height.
PADDING, GAP, ROW_GAP = 8, 18, 36
MAX_TEXT = 32
SWEEPS = 4
MIN_SCALE = 0.7  # A drawing that would have to shrink further scrolls instead.


class Line(NamedTuple):
    left: str
    right: str = ""
    colour: str | None = None


@dataclass(eq=False)
class Box:
    """The first line is its title. A box without lines is a point on a long arrow.

    Attributes:
        kind: Its class in the style sheet.
        sources: The boxes from which an arrow leads to it.
        x: Its middle.
    """

    kind: str = ""
    lines: list[Line] = field(default_factory=list)
    sources: list["Box"] = field(default_factory=list)
    x: float = 0
    top: float = 0

    def __post_init__(self) -> None:
        widths = [_width(_short(left) + right) for left, right, _ in self.lines]
        self.width = max(widths) + 2 * CHARACTER + 2 * PADDING if widths else 0
        self.height = LINE * len(self.lines) + PADDING


def diagram(boxes: list[Box]) -> Html:
    """Each box must come after its sources."""
    rows = _rows(boxes)
    _arrange(rows)
    placed = [box for row in rows for box in row]
    left = min(box.x - box.width / 2 for box in placed) - 2
    width = max(box.x + box.width / 2 for box in placed) + 2 - left
    height = max(box.top + box.height for box in placed) + 4
    bottoms = {box: max(b.top + b.height for b in row) for row in rows for box in row}
    svg = tag(
        "svg.diagram",
        [list(_arrows(box, bottoms)) for box in placed],
        list(map(_box, boxes)),
        viewBox=f"{left:.0f} -2 {width:.0f} {height:.0f}",
        style=f"max-width:{width:.0f}px;min-width:{MIN_SCALE * width:.0f}px",
    )
    return tag("div.scroll", svg)


def _short(text: str) -> str:
    """It keeps the end, where names that share a long start differ."""
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]}…{text[1 - MAX_TEXT // 2 :]}"


def _width(text: str) -> float:
    return CHARACTER * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _rows(boxes: list[Box]) -> list[list[Box]]:
    """An arrow that spans several rows gets a point in each, so that it passes between boxes."""
    depth: dict[Box, int] = {}
    for box in boxes:
        depth[box] = max((depth[source] + 1 for source in box.sources), default=0)
    for box in reversed(boxes):  # Each then moves down to just above the first that reads it.
        depth[box] = min((depth[b] - 1 for b in boxes if box in b.sources), default=depth[box])
    rows: list[list[Box]] = [[] for _ in range(max(depth.values()) + 1)]
    points: dict[tuple[Box, int], Box] = {}
    for box in boxes:
        for i, source in enumerate(box.sources):
            for row in range(depth[source] + 1, depth[box]):
                if (source, row) not in points:
                    points[source, row] = Box(sources=[box.sources[i]])
                    rows[row].append(points[source, row])
                box.sources[i] = points[source, row]
        rows[depth[box]].append(box)
    return rows


def _arrange(rows: list[list[Box]]) -> None:
    """Moves each box towards the middle of its neighbours, in sweeps down and up."""
    readers, top = defaultdict(list), 0.0
    for row in rows:
        for box in row:
            box.top = top
            for source in box.sources:
                readers[source].append(box)
        top += max(box.height for box in row) + ROW_GAP
        _place(row, dict.fromkeys(row, 0))
    for _ in range(SWEEPS):
        for row in reversed(rows):
            _place(row, {box: fmean(b.x for b in readers[box] or [box]) for box in row})
        for row in rows:
            _place(row, {box: fmean(b.x for b in box.sources or readers[box]) for box in row})


def _place(row: list[Box], wanted: dict[Box, float]) -> None:
    """Puts the boxes as near to where they are wanted as they fit, by pooling those that touch."""
    row.sort(key=wanted.__getitem__)
    steps = ((a.width + b.width) / 2 + GAP for a, b in itertools.pairwise(row))
    offsets = [0, *itertools.accumulate(steps)]
    pools: list[list[float]] = []
    for box, offset in zip(row, offsets, strict=True):
        pools.append([wanted[box] - offset])
        while pools[1:] and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    starts = (fmean(pool) for pool in pools for _ in pool)
    for box, start, offset in zip(row, starts, offsets, strict=True):
        box.x = start + offset


def _arrows(box: Box, bottoms: dict[Box, float]) -> Iterator[Html]:
    """Each runs straight to the end of its source's row, and then bends towards the box."""
    for i, source in enumerate(sorted(box.sources, key=lambda source: source.x), 1):
        x, y = box.x + box.width * (i / (len(box.sources) + 1) - 0.5), box.top
        start, bend = source.top + source.height * bool(source.lines), bottoms[source]
        middle, end = (bend + y) / 2, y - 6 * bool(box.lines)
        curve = f"C{source.x:.0f} {middle:.0f} {x:.0f} {middle - 6:.0f} {x:.0f} {end:.0f}"
        yield tag("path.arrow", d=f"M{source.x:.0f} {start:.0f}V{bend:.0f}{curve}")
        if box.lines:
            yield tag("path.tip", d=f"M{x:.0f} {y:.0f}l-4 -7h8z")


def _box(box: Box) -> Html:
    left, right, texts = round(box.x - box.width / 2), round(box.x + box.width / 2), []
    for i, line in enumerate(box.lines, 1):
        y, style = box.top + LINE * i - 1, line.colour and f"fill:{line.colour};font-weight:700"
        shown = _short(line.left)
        words = shown, tag("title", line.left) if shown != line.left else None
        texts.append(tag("text", words, x=left + PADDING, y=y, style=style))
        texts.append(tag("text.right", line.right, x=right - PADDING, y=y))
    frame = tag("rect", x=left, y=box.top, width=right - left, height=box.height, rx=6)
    return tag(f"g.{box.kind}", frame, texts)
