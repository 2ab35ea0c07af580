"""Encodes new rows as a model's inputs, in the same way as the training rows."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nnframe.backends.memory import check_fits
from nnframe.datasets.encoders import Chunk, Encoder
from nnframe.datasets.table.cells.numbers import Parser, detect_unit
from nnframe.datasets.table.cells.spans import Memo
from nnframe.datasets.table.cells.words import ColumnFinder, as_text, missing_words, words
from nnframe.datasets.table.columns import date_parser, number_parser, warn_if_ambiguous
from nnframe.datasets.table.features import HUGE, Category, Code, Date, Feature, Number
from nnframe.datasets.table.files import open_table
from nnframe.datasets.table.files.source import Block, Format, Source
from nnframe.datasets.table.odd_cells import OddCells, odd_columns, refuse, warn_of_skipped
from nnframe.datasets.table.target import LabelMatcher
from nnframe.datasets.table.text import FreeText, texts_of
from nnframe.datasets.table.text_model import TextModel
from nnframe.datasets.targets import Classes, LogValues, Target, Values, as_given, joined_y
from nnframe.errors import NNFrameError, SettingError, brief, suggest, warn
from nnframe.text import some

Reader = Callable[[Block], np.ndarray]


@dataclass
class TableEncoder(Encoder, builtin=True):
    """Holds all that was learned about a table's columns.

    Attributes:
        features: One for each column that is used, in the order in which they fill x.
        names: Every column of the training table, in order.
        targets: The columns that are predicted.
        ids: The columns that come back with the predictions.
        format: How the training file was written.
        dtype: The precision of x.
        time: The column that the rows were split by. It comes back too.
        weight: The column that tells how much each row counts in a score.
    """

    features: list[Feature]
    names: list[str]
    targets: list[str]
    ids: list[str] = field(default_factory=list)
    format: Format = field(default_factory=lambda: Format(binding=False))
    dtype: Literal["float32", "float64"] = "float32"
    time: str | None = None
    weight: str | None = None

    def __post_init__(self) -> None:
        used = [feature.column for feature in self.features] + self.targets + self.ids
        if not self.features or len(set(used)) < len(used) or not set(used) <= set(self.names):
            raise SettingError("needs features, targets and ids that are different ones of names.")

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The part of a row of x that each column fills."""
        ends = [0, *itertools.accumulate(feature.width() for feature in self.features)]
        return {f.column: slice(*ends[i : i + 2]) for i, f in enumerate(self.features)}

    @cached_property
    def returned(self) -> list[str]:
        """The columns that come back with the predictions."""
        return self.ids if self.time in (None, *self.ids) else [*self.ids, str(self.time)]

    def width(self) -> int:
        return self.slices[self.features[-1].column].stop

    def hashed_config(self) -> dict[str, Any]:
        """A text model counts by its weights, and not by its name."""
        features = [replace(f, model=None) if isinstance(f, FreeText) else f for f in self.features]
        config = replace(self, features=features).get_config()
        del config["time"], config["weight"]  # Stored runs hold a hash that was made without these.
        for name in Format.later_fields:
            del config["format"][name]
        if models := self.text_models():
            config["text_model"] = models[0].frozen.digest()
        return config

    def hashed_inputs(self, x: np.ndarray) -> list[np.ndarray]:
        """It leaves out the embeddings, whose last bits depend on the kernels."""
        parts, start = [], 0
        for text in self.texts():
            if text.model:
                stop = self.slices[text.column].stop
                parts.append(x[:, start : stop - text.model.size])
                start = stop
        return [*parts, x[:, start:]] if start < self.width() else parts

    def scaled_inputs(self) -> list[int]:
        """The columns of x that hold a scaled number."""
        return [self.slices[f.column].start for f in self.features if isinstance(f, Number)]

    def coded_inputs(self) -> dict[int, int]:
        """The columns of x that hold a category's code, each with how many codes there are."""
        coded = (feature for feature in self.features if isinstance(feature, Code))
        return {self.slices[f.column].start: len(f.labels) + 1 for f in coded}

    def texts(self) -> list[FreeText]:
        return [feature for feature in self.features if isinstance(feature, FreeText)]

    def text_models(self) -> list[TextModel]:
        return [feature.model for feature in self.texts() if feature.model]

    def weights(self) -> dict[str, np.ndarray]:
        return models[0].frozen.weights() if (models := self.text_models()) else {}

    def restore(self, weights: dict[str, np.ndarray]) -> None:
        if models := self.text_models():
            models[0].restore(weights)
        for feature in self.texts():  # The columns share one model, which the file names for each.
            feature.model = feature.model and models[0]

    def empty(self, rows: int) -> np.ndarray:
        size = rows * self.width() * np.dtype(self.dtype).itemsize
        check_fits(size, f"A table of {rows:,} rows", "Use fewer rows, or drop columns.")
        return np.zeros((rows, self.width()), self.dtype)

    def chunks(
        self, rows: Any, target: Target, training: bool = False, skip_bad_cells: bool = False
    ) -> Iterator[Chunk]:
        """The rows are for `training` if they are a dataset's, such as those of `test_path`."""
        with open_table(rows, self.format, self.names) as source:
            indices = self.locate(source)
            drift = _DriftCounter()
            readers = [_reader(f, source, indices.get(f.column), drift) for f in self.features]
            matchers, of_targets = self._target_readers(source, indices, target)
            weigh = None
            if of_targets and self.weight in indices:
                weigh = _weight_reader(source, indices[self.weight], self.weight)
            for block in source.blocks():
                x = self.empty(len(block.lines))
                for feature, read in zip(self.features, readers, strict=True):
                    feature.encode(values := read(block), own := x[:, self.slices[feature.column]])
                    if isinstance(feature, FreeText) and feature.column in indices:
                        drift.note_texts(feature, values, own)
                if not skip_bad_cells and any(column.found for column in drift.odd):
                    continue  # The rest is only read for the message, which lists every bad cell.
                y = {name: read(block) for name, read in of_targets.items()}
                yield Chunk(
                    x,
                    self.id_cells(block, indices),
                    joined_y(y) if y else None,
                    weigh(block) if weigh else None,
                    odd_columns(drift.odd, len(x)) if skip_bad_cells else None,
                )
            if skip_bad_cells:
                warn_of_skipped(drift.odd)
            else:
                refuse(drift.odd, training)
            drift.warn(source.name)
            for matcher in matchers:
                matcher.warn(source.name)

    def id_cells(self, block: Block, indices: dict[str, int]) -> dict[str, list[str]]:
        columns = {name: block.columns[indices[name]] for name in self.returned if name in indices}
        return {name: list(map(str.strip, as_text(cells))) for name, cells in columns.items()}

    def locate(self, source: Source) -> dict[str, int]:
        """Where the source has the training table's columns. It may lack those of text."""
        needed = [name for name in self.names if name in self.slices]
        optional = {feature.column for feature in self.texts()}
        required = [name for name in needed if name not in optional]
        if source.header and self.format.header:
            finder, taken = ColumnFinder(source.names), set(self.names)
            found = {name: finder.find(name) for name in self.names}
            indices = {
                name: index
                for name, index in found.items()
                if index is not None
                and (source.names[index] == name or source.names[index] not in taken)
            }
            if absent := [name for name in required if name not in indices]:
                spare = [name for name in source.names if name not in taken]
                hint = suggest(absent[0], spare) if spare else ""
                remedy = hint if hint.startswith("Did") else "Add it; its cells may be empty."
                listed = some(list(map(repr, absent)), 10)
                noun = "columns" if len(absent) > 1 else "column"
                raise NNFrameError(
                    f"{source.name} lacks the {noun} {listed}, which the model needs. {remedy}"
                )
            return indices
        inputs = [name for name in self.names if name not in self.targets]
        for names in self.names, inputs, needed, required:
            if len(names) == len(source.names):
                # The keys of JSON may be the columns' numbers, sorted as text: 0, 1, 10, 2.
                order = source.names if set(source.names) == set(names) else names
                return {name: index for index, name in enumerate(order)}
        raise NNFrameError(
            f"{source.name} has {len(source.names)} columns. Without names on both sides they are "
            f"matched by position, so it needs the training table's {len(self.names)}, or "
            f"{len(inputs)} without the target."
        )

    def inherit(self, saved: "TableEncoder", source: Source) -> "TableEncoder":
        """A copy with a saved model's features, under the names that the source has for them."""
        indices = saved.locate(source)
        if absent := [f.column for f in saved.features if f.column not in indices]:
            raise NNFrameError(
                f"{source.name} lacks the column {absent[0]!r}, which the model in init_from "
                "reads. Add it; its cells may be empty."
            )
        features = [replace(f, column=source.names[indices[f.column]]) for f in saved.features]
        used = {feature.column for feature in features}
        if both := [name for name in self.targets if name in used]:
            raise NNFrameError(
                f"{source.name}: the target {both[0]!r} is an input of the model in init_from. "
                "Choose another target, or remove init_from."
            )
        return replace(self, features=features, ids=[name for name in self.ids if name not in used])

    def _target_readers(
        self, source: Source, indices: dict[str, int], target: Target
    ) -> tuple[list[LabelMatcher], dict[str, Reader]]:
        """A reader for each output that has a target, if the source has all the targets."""
        if not self.targets or not all(name in indices for name in self.targets):
            return [], {}
        matchers, readers = [], dict[str, Reader]()
        for name, part in target.named_parts().items():
            at = {column: indices[column] for column in self.targets if name in ("", column)}
            if isinstance(part := as_given(part), Classes):
                column = next(iter(at))
                matchers.append(LabelMatcher(part, missing_words(self.format.markers(column))))
                readers[name] = _class_reader(matchers[-1], at[column])
            elif isinstance(part, Values):
                readers[name] = _value_reader(part, source, at)
        return matchers, readers


def _class_reader(matcher: LabelMatcher, index: int) -> Reader:
    return lambda block: matcher.read(block.columns[index])


def _weight_reader(source: Source, index: int, name: str) -> Reader:
    parser = number_parser(source, index, source.first.columns[index], name=name)
    return lambda block: parser.read_leniently(block.columns[index])


def _value_reader(target: Values, source: Source, indices: dict[str, int]) -> Reader:
    first, units = source.first.columns, source.form.target_units
    parsers = {
        i: number_parser(source, i, first[i], units.get(name), name) for name, i in indices.items()
    }

    def read(block: Block) -> np.ndarray:
        columns = [parser.read_leniently(block.columns[i]) for i, parser in parsers.items()]
        values = np.stack(columns, 1).clip(-HUGE, HUGE)
        if isinstance(target, LogValues) and (values <= 0).any():
            warn(f"{source.name}: targets of 0 or less have no logarithm, and are not scored.")
            values[values <= 0] = np.nan
        return target.encode(values)

    return read


class _DriftCounter:
    """Counts the cells that are unlike any in training, for one warning at the end."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.examples: dict[tuple[str, str], str] = {}
        self.odd: list[OddCells] = []  # These cells cannot be read at all.

    def note(self, column: str, what: str, which: np.ndarray, cells: Any = None) -> None:
        if count := np.count_nonzero(which):
            self.counts[column, what] += int(count)
            if cells is not None:
                cell = as_text(cells[(first := int(which.argmax())) : first + 1])[0].strip()
                self.examples.setdefault((column, what), f" (such as {brief(cell, 30)})")

    def note_texts(self, feature: FreeText, texts: np.ndarray, inputs: np.ndarray) -> None:
        unknown = feature.unknown(inputs) & (texts != "")
        self.note(feature.column, "with almost no known n-grams", unknown, texts)
        if not feature.length.indicator:
            self.note(feature.column, "missing", texts == "")

    def warn(self, name: str) -> None:
        parts = [
            f"{column!r} has {count:,} {what}{self.examples.get((column, what), '')}"
            for (column, what), count in self.counts.most_common(8)
        ]
        if parts:
            more = f"; and {len(self.counts) - 8} more" if len(self.counts) > 8 else ""
            warn(
                f"{name} has cells unlike those in training, so their rows' predictions are less "
                f"sure: {'; '.join(parts)}{more}."
            )


def _reader(feature: Feature, source: Source, index: int | None, drift: _DriftCounter) -> Reader:
    """Makes the function that reads a feature's floats, codes or texts from a block."""
    if index is None:
        warn(f"{source.name} lacks the column {feature.column!r}, so its texts count as empty.")
        return lambda block: np.full(len(block.lines), "", object)
    if isinstance(feature, FreeText):
        blanks = missing_words(source.form.markers(feature.column))
        return lambda block: texts_of(block.columns[index], blanks)
    name, first = feature.column, source.first.columns[index]
    if isinstance(feature, Category):
        missing, memo = missing_words(source.form.markers(name)), Memo()

        def read_codes(block: Block) -> np.ndarray:
            codes = feature.codes(block.columns[index], missing, memo)
            drift.note(name, "unseen or rare", codes == 0, block.columns[index])
            drift.note(name, "missing", codes < 0)
            return np.maximum(codes, 0)

        return read_codes
    assert isinstance(feature, Number)
    parser: Parser
    if isinstance(feature, Date):
        parser = date_parser(source, index, first, feature.day_first, name)
    else:
        # A unit that training did not have is taken only if the column's name has it: `mass (kg)`.
        sample = [] if isinstance(first, np.ndarray) else first[:100]
        shown = detect_unit(sample)
        unit = feature.unit or (shown if shown and shown.casefold() in words(name) else "")
        parser = numbers = number_parser(source, index, first, unit, name)
        numbers.flags = (feature.low, feature.high) == (0, 1)
        if index not in source.floats:
            warn_if_ambiguous(source, name, parser, sample)
    by_name = source.header and source.form.header
    drift.odd.append(odd := OddCells(source, source.names[index] if by_name else name, parser))

    def read_floats(block: Block) -> np.ndarray:
        values = odd.read(block.columns[index], block.lines)
        drift.note(name, "far out of range", feature.far_out(values), block.columns[index])
        if not feature.indicator:
            drift.note(name, "missing", np.isnan(values))
        return values

    return read_floats
