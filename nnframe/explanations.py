"""Shapley values of a table's columns, against a background of training rows.

A background row is turned into the row to explain, a column at a time. A column's effect is the
change in the answer at its turn, averaged over the background and over orders of the columns
(Štrumbelj and Kononenko, 2014). So the effects add up to the answer, less the background's mean.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from nnframe.backends.cpu import random_stream
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes, Target, Values, Weights
from nnframe.errors import NNFrameError, collected_warnings

BACKGROUND_ROWS = 32
DRAWS = 1000
MAX_COLUMNS = 1000
EXACT_COLUMNS = 6  # With no more, every order is tried.
BLOCK_VALUES = 2**21

Answers = Callable[[np.ndarray], np.ndarray]  # From inputs to an array of shape (rows, answers).
# Sets of columns, as rows of flags, and the factor of each set's answer in each column's effect.
Scheme = tuple[np.ndarray, np.ndarray]


class Explainer:
    """Explains a model's answers for encoded rows. `infer` gives its raw outputs."""

    def __init__(
        self, encoder: Encoder, target: Target, background: np.ndarray | None, infer: Answers
    ) -> None:
        if reason := why_not_explained(encoder, target):
            raise NNFrameError(reason)
        if background is None:
            raise NNFrameError(
                "This model lacks the background rows that explanations need. Since this release, "
                "Train keeps them. Train the model again."
            )
        assert isinstance(encoder, TableEncoder)
        self.widths = {feature.column: feature.width() for feature in encoder.features}
        self.columns = [name for name in encoder.names if name in self.widths]  # As in the table.
        self.target, self.background, self.infer = target, background, infer

    def terms(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """For each output: the baseline and then each column's effect, along the first axis."""
        wanted, widths = self._wanted(self.infer(x)), list(self.widths.values())
        indices = np.hstack(list(wanted.values()))
        with collected_warnings():  # They would be of mixed rows, which nobody asked about.
            terms = shapley_values(self._answers, x, indices, self.background, widths)
        places = {column: i for i, column in enumerate(self.widths, 1)}
        terms = terms[[0, *(places[column] for column in self.columns)]]
        ends = np.cumsum([own.shape[1] for own in wanted.values()])
        pieces = zip(wanted, np.split(terms, ends[:-1], axis=2), strict=True)
        return {name: own[..., 0] if own.shape[2] == 1 else own for name, own in pieces}

    def _answers(self, x: np.ndarray) -> np.ndarray:
        return answers_of(self.target, self.infer(x))

    def _wanted(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """For each output, the indices of the answers that each row's explanation is about."""
        pieces, wanted, start = self.target.split(outputs), {}, 0
        for name, part in _explained(self.target).items():
            own = np.tile(np.arange(part.width()), (len(outputs), 1))
            if isinstance(part, Classes) and part.positive is not None:
                own = own[:, [part.positive]]
            elif isinstance(part, Classes):
                own = part.indices(pieces[name])[:, None]
            wanted[name], start = start + own, start + part.width()
        return wanted


def why_not_explained(encoder: Encoder, target: Target) -> str:
    if not isinstance(encoder, TableEncoder):
        return "Explanations are by a table's columns. Train on a Table, which takes arrays too."
    if (columns := len(encoder.features)) > MAX_COLUMNS:
        return f"Explanations are for at most {MAX_COLUMNS:,} columns. This model has {columns:,}."
    if not _explained(target):
        return "Explanations are of probabilities or values, and this model gives raw outputs."
    return ""


def _explained(target: Target) -> dict[str, Target]:
    parts = target.named_parts().items()
    return {name: part for name, part in parts if isinstance(part, Classes | Values)}


def answers_of(target: Target, outputs: np.ndarray) -> np.ndarray:
    """The probabilities and the values of all outputs, side by side."""
    pieces = target.split(outputs)
    return np.column_stack([part.predicted(pieces[n]) for n, part in _explained(target).items()])


def typical_rows(x: np.ndarray, answers: np.ndarray, weights: Weights) -> np.ndarray:
    """Draws rows evenly from the least answer to the greatest, each as often as it weighs.

    Of many such draws, it keeps the one whose mean inputs are nearest to those of all the rows.
    """
    if len(x) <= BACKGROUND_ROWS and weights is None:
        return np.arange(len(x))
    order, rng = np.argsort(answers[:, -1], kind="stable"), random_stream(0, "background")
    ends = (np.ones(len(x)) if weights is None else weights[order]).cumsum(dtype=float)
    places = np.arange(BACKGROUND_ROWS) + rng.random((DRAWS, BACKGROUND_ROWS))
    draws = order[np.searchsorted(ends, places / BACKGROUND_ROWS * ends[-1])]
    x = x - np.diff(ends, prepend=0) @ x[order] / ends[-1]
    offsets = sum(x[picks] for picks in draws.T)
    return draws[np.square(offsets).sum(axis=1).argmin()]


def shapley_values(
    answer: Answers, x: np.ndarray, wanted: np.ndarray, background: np.ndarray, widths: list[int]
) -> np.ndarray:
    """The baseline and then each column's effect, all of the shape of `wanted`.

    `wanted` has the indices of the answers to explain in each row. `widths` has the number of
    inputs that each column fills.
    """
    terms = np.zeros((1 + len(widths), *wanted.shape))
    row_size = max(x.shape[1], answer(background[:1]).shape[1])
    for origin, (sets, shares) in zip(background, _schemes(len(widths)), strict=False):
        size = BLOCK_VALUES // (len(sets) * row_size) + 1
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            mixed, places = _mixed_rows(x[rows], origin, sets, widths)
            values = answer(mixed)[places[..., None], wanted[rows, None]]  # By row, set and answer.
            terms[0, rows] += values[:, 0]
            terms[1:, rows] += np.einsum("cs,rsa->cra", shares, values - values[:, :1])
    return terms / len(background)


def _schemes(columns: int) -> Iterator[Scheme]:
    """One for each background row. They are the same in every call, whatever rows it explains."""
    if columns <= EXACT_COLUMNS:
        yield from itertools.repeat(_scheme(np.array([*itertools.permutations(range(columns))])))
    rng = random_stream(0, "explanations")
    while True:  # With its reverse, one order shares out every interaction of two columns exactly.
        turns = rng.permutation(columns)
        yield _scheme(np.array([turns, columns - 1 - turns]))


def _scheme(turns: np.ndarray) -> Scheme:
    """For some orders, each given as every column's turn. The empty set comes first."""
    orders, columns = turns.shape
    taken = turns[:, None] < np.arange(columns + 1)[:, None]  # By order, step and column.
    sets, places = np.unique(taken.reshape(-1, columns), axis=0, return_inverse=True)
    places, shares = places.reshape(orders, -1), np.zeros((columns, len(sets)))
    for sign, steps in (1, turns + 1), (-1, turns):
        np.add.at(shares, (np.arange(columns), np.take_along_axis(places, steps, axis=1)), sign)
    return sets, shares / orders


def _mixed_rows(
    x: np.ndarray, origin: np.ndarray, sets: np.ndarray, widths: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Copies of `origin` with a set of a row's columns, and the place of each row's for each set.

    A cell that `origin` has too changes nothing. Sets that give the same copy share it.
    """
    differs = np.logical_or.reduceat(x != origin, np.cumsum([0, *widths[:-1]]), axis=1)
    changed = np.packbits(differs[:, None] & sets, axis=2).reshape(len(x) * len(sets), -1)
    owners = np.arange(len(x), dtype=np.uint32).repeat(len(sets))
    keys = np.hstack([owners[:, None].view(np.uint8), changed])
    _, firsts, places = np.unique(keys.view(f"V{keys.shape[1]}"), True, True)
    taken = sets.repeat(widths, axis=1)[firsts % len(sets)]
    return np.where(taken, x[owners[firsts]], origin), places.reshape(len(x), len(sets))
