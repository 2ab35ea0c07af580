"""An open table, and the settings for opening one."""

import codecs
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from nnframe.backends.memory import readable
from nnframe.component import Component, Natural
from nnframe.datasets.table.cells.numbers import detect_decimal
from nnframe.datasets.table.cells.words import AddedMarkers, Cells
from nnframe.errors import NNFrameError, SettingError, brief, warn

MAX_COLUMNS = 100_000
# Tables shrink to a fifth or a tenth of their size, and files built to fill memory to a thousandth.
MAX_EXPANSION, FREE_BYTES = 200, 2**26
SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}


@dataclass
class Format(Component, builtin=True):
    """How a file is written, in the fields that `Table` describes. What is None is detected.

    Unless `binding`, they tell how the training file was written, and only break a tie.
    """

    separator: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip_rows: Natural | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: list[str] | None = None
    sheet: str | int | None = None
    binding: bool = True
    extra_missing: dict[str, list[str]] = field(default_factory=dict)
    percent: dict[str, float] = field(default_factory=dict)  # By column, what 1% was read as.
    target_units: dict[str, str] = field(default_factory=dict)

    later_fields = ("extra_missing", "percent", "target_units")

    def __post_init__(self) -> None:
        by_name = {name: sign for sign, name in SEPARATOR_NAMES.items()} | {"\\t": "\t"}
        self.separator = by_name.get(self.separator or "", self.separator)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in "\r\n\"'"):
            raise SettingError(
                f"must be one character, or one of {', '.join(SEPARATOR_NAMES.values())}; "
                f"got {brief(self.separator)}.",
                ("separator",),
            )
        if self.quote not in (None, '"', "'", ""):
            raise SettingError(f"must be \", ' or empty, got {brief(self.quote)}.", ("quote",))
        try:
            codecs.decode("".encode(self.encoding or "utf-8"), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise SettingError(
                f"{brief(self.encoding)} is not an encoding. Try utf-8, cp1251 or shift_jis.",
                ("encoding",),
            ) from None

    def warn_of_unused(self, name: str, *used: str) -> None:
        """`used` are those of the settings for a file's layout that its format has."""
        layout = ("separator", "quote", "header", "skip_rows", "encoding", "sheet")
        unused = [each for each in layout if each not in used and getattr(self, each) is not None]
        if unused and self.binding:
            warn(f"{name}: this format has no use for {', '.join(unused)}. Remove that setting.")

    def markers(self, column: str) -> list[str] | None:
        """The cells that stand for no value in a column, as the parsers take them."""
        if not (extra := self.extra_missing.get(column)):
            return self.missing
        return AddedMarkers(extra) if self.missing is None else self.missing + extra


class Block(NamedTuple):
    columns: list[Cells]
    lines: Sequence[int] | np.ndarray  # Each row starts on this line of the file.


@dataclass
class Source:
    """A table whose first block has been read. It can be iterated once."""

    name: str
    names: list[str]  # Without a header they are "0", "1" and so on.
    header: bool
    first: Block
    rest: Iterator[Block]
    form: Format
    notes: list[str] = field(default_factory=list)  # These tell the log what was detected.
    separator: str | None = None
    expected_rows: int = 0  # This estimate sizes the buffers.
    has_lines: bool = True  # Otherwise messages count rows from 0.
    # The source declares the kinds of these columns, each with the reason for the log.
    kinds: dict[int, tuple[str, str]] = field(default_factory=dict)
    fractions: Sequence[int] = ()  # In these columns of a workbook, 0.31 is shown as 31%.
    floats: Sequence[int] = ()  # These columns hold floats, so as text they have a decimal point.

    def blocks(self) -> Iterator[Block]:
        return itertools.chain([self.first], self.rest)

    def where(self, line: int) -> str:
        return f"{self.name}:{line}" if self.has_lines else f"{self.name}, row {line}"

    @cached_property
    def decimal(self) -> str | None:
        """The decimal sign that some columns show and none contradicts."""
        texts = (cells[:100] for cells in self.first.columns[:200] if isinstance(cells, Sequence))
        signs = set(map(detect_decimal, texts)) - {None}
        return signs.pop() if len(signs) == 1 else None


def check_width(where: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise NNFrameError(
            f"{where}: the table has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use Arrays for data that wide."
        )


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MAX_EXPANSION * packed:
        raise NNFrameError(
            f"{name} unpacks to more than the limit of {MAX_EXPANSION} times its size "
            f"({readable(unpacked)} from {readable(packed)}). If you trust it, save it as a "
            "plain CSV file."
        )


@contextlib.contextmanager
def reader_errors(name: str) -> Iterator[None]:
    """Turns whatever another library's reader raises into one message."""
    try:
        yield
    except (NNFrameError, KeyboardInterrupt, GeneratorExit, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is not an Exception.
        raise NNFrameError(
            f"{name}: the file is truncated or damaged, or is not a table ({error}). "
            "Fetch or save it again."
        ) from error
