"""A text file as a dataset for predicting the next token."""

from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import check_fits
from nnframe.component import Count, FolderOrName
from nnframe.costs import Task
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.datasets.encoders import ArrayEncoder
from nnframe.datasets.targets import Tokens
from nnframe.errors import NNFrameError, SettingError
from nnframe.hub import Repository
from nnframe.tokenizer import Characters, Subwords, Tokenizer

__all__ = ["Text"]


@dataclass
class Text(Dataset, builtin=True):
    """A text file, for predicting each token from those before it.

    A row is a window of the text, and its targets are the same window one token later. The
    validation and test rows are the end of the text. Training cuts its part anew on each pass.

    Attributes:
        path: The file, in UTF-8.
        steps: Tokens in a row.
        tokenizer: The Hugging Face name, or the folder, of a model whose tokenizer to use. By
            default each character is a token.
        epoch_rows: Rows that an epoch trains on. By default, one pass over the training text.
        split: The rows are always split in their order.
    """

    path: Path
    steps: Count = 64
    _: KW_ONLY
    tokenizer: FolderOrName | None = None
    epoch_rows: Count | None = None
    split: dict[Literal["time"], Literal["order"]] = field(  # type: ignore[assignment]
        default_factory=lambda: {"time": "order"}
    )

    def _prepare(self, task: Task | None) -> Data:
        if task not in (None, "classification"):
            raise SettingError("Text has one target, the next token. Use the cost CrossEntropy.")
        text = _read(self.path)
        tokenizer = self._tokenizer(text)
        tokens = tokenizer.encode(text).astype(np.int64, copy=False)
        if (count := (len(tokens) - 1) // self.steps) < 2:
            problem = f"is {self.steps:,}, and the {len(tokens):,} tokens of {self.path} are not"
            problem += " enough for two rows."
            raise SettingError(f"{problem} Lower it, or use a longer text.", ("steps",))
        check_fits(16 * (self.epoch_rows or 0), "The order of an epoch", "Lower epoch_rows.")
        start = len(tokens) - 1 - count * self.steps
        x, y = tokens[start:-1].reshape(count, -1), tokens[start + 1 :].reshape(count, -1)
        splitter = self._splitter(count, None, None, time=np.arange(count))
        data = Corpus(x, y, ArrayEncoder(), Tokens(tokenizer), splitter, splitter.plan())
        data.tokens, data.epoch_rows = tokens, self.epoch_rows
        return data

    def _tokenizer(self, text: str) -> Tokenizer:
        if not self.tokenizer:
            saved = self._inherited and self._inherited[1]
            if isinstance(saved, Tokens):
                return saved.tokenizer
            return Characters("".join(sorted(set(text))))
        try:
            if tokenizer := Subwords.read(Repository(self.tokenizer)):
                return tokenizer
            raise NNFrameError(f"{self.tokenizer} has no tokenizer.json. Name another model.")
        except NNFrameError as error:
            raise SettingError(str(error), ("tokenizer",)) from error


def _read(path: Path) -> str:
    if not path.is_file():
        raise NNFrameError(f"{path}: there is no such file. Check the path.")
    check_fits(24 * path.stat().st_size, f"{path}, as token ids,", "Use a part of it.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise NNFrameError(
            f"{path} is not text in UTF-8: see byte {error.start:,}. Convert it, as with iconv."
        ) from error


@dataclass
class Corpus(Data):
    """The rows of a text. They do not overlap, and they end where `tokens` does."""

    tokens: Any = None
    epoch_rows: int | None = None

    def for_training(self) -> Data:
        """Has a row for each place where a window may start."""
        windows = sliding_window_view(self.tokens, self.x.shape[1])
        return replace(self, x=windows[:-1], y=windows[1:])

    def epoch_size(self, rows: np.ndarray) -> int:
        return self.epoch_rows or len(rows)

    def epoch_order(self, rows: np.ndarray, seed: int, epoch: int) -> np.ndarray:
        """The epochs take their turns from an endless series of passes over the rows."""
        size = self.epoch_size(rows)
        first, skipped = divmod(epoch * size, len(rows))
        numbers = range(first, first + (skipped + size - 1) // len(rows) + 1)
        starts = [self._starts(rows, random_stream(seed, f"pass {i}")) for i in numbers]
        return np.concatenate(starts)[skipped : skipped + size]

    def _starts(self, rows: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
        """A pass moves the cuts back, since the text that follows the rows may be held out."""
        steps, start = self.x.shape[1], len(self.tokens) - 1 - self.x.size
        return np.maximum(start + rng.permutation(rows) * steps - rng.integers(steps), 0)
