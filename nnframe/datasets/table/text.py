"""The column kind `text`: how such a column becomes a model's inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from nnframe.backends.numpy_ops.columns import BAG_LEVELS, MAX_BAG_IDS, unpacked
from nnframe.component import Range
from nnframe.datasets.table import ngrams
from nnframe.datasets.table.cells.words import Cells, as_text, key
from nnframe.datasets.table.features import MIN_COUNT, Feature, Number
from nnframe.datasets.table.text_model import TextModel
from nnframe.errors import SettingError

FIT_CHARACTERS = 2**22  # The n-grams are counted in training texts of about this length in all.
MIN_ENTRIES, MAX_ENTRIES, MAX_VALUES = 256, 4096, 2**27  # These bound a bag, and all of them.
DENSE_WIDTH = 1024
WORD, OTHER = 7, 3  # The rarity is this times the IDF: a text has fewer words than other n-grams.
KNOWN_ONE_IN = 10  # If a smaller part of a text's n-grams is known, none of them counts.


def texts_of(cells: Cells, missing: set[str]) -> np.ndarray:
    """The cells as an array of objects, in which a missing one is the empty text."""
    longest = 2 * max(map(len, missing)) + 8  # It spares `key` the long texts.
    texts = (cell.strip() for cell in as_text(cells))
    return np.array(["" if len(t) < longest and key(t) in missing else t for t in texts], object)


@dataclass
class FreeText(Feature, builtin=True):
    """The TF-IDF of hashed runs of words, of characters and of their shapes. It takes texts.

        weight = rarity * (1 + log(count in the text)), rounded, and at most 127
        inputs: the n-grams, then the length, then the embedding

    An unknown text, such as one in another script, gets no n-grams and the median length.

    Attributes:
        hashes: The n-grams that training texts share, commonest first. An id is a place here.
        rarities: For each, a multiple of its inverse document frequency.
        entries: How many inputs the n-grams fill.
        embed: Whether those are a bag for `BagEmbedding`, of the n-grams that weigh most.
            Otherwise they are a vector of length 1, to which an id adds at id % entries.
        length: It takes the log of how many different runs of words and characters a text has.
            That of an empty text is missing.
        model: It gives the embedding, if there is one.
    """

    hashes: list  # They are checked below, all at once, as there may be 100,000.
    rarities: list
    entries: Annotated[int, Range(1, MAX_ENTRIES, "[]")]
    embed: bool
    length: Number
    model: TextModel | None = None

    kind = "text"

    def __post_init__(self) -> None:
        whole = all(type(n) is int and 0 <= n < ngrams.HASHES for n in self.hashes + self.rarities)
        if not (whole and len(self.hashes) == len(self.rarities) <= MAX_BAG_IDS):
            raise SettingError(f"needs up to {MAX_BAG_IDS:,} hashes, and a rarity for each.")

    @classmethod
    def fit(cls, column: str, texts: np.ndarray, train: np.ndarray, embed: bool) -> Self:
        """The width follows from every row, so that another split does not shift later inputs."""
        lengths = np.fromiter(map(len, texts), int, len(texts)).clip(0, ngrams.MAX_CHARACTERS)
        step = math.ceil((lengths[train].sum() + 1) / FIT_CHARACTERS)
        sample = texts[np.random.default_rng(0).permutation(train)[::step]].tolist()
        found = [ngrams.count_ngrams(sample[rows])[:2] for rows in ngrams.blocks(sample)]
        sizes = np.concatenate([_sizes(*each) for each in found])
        length = Number.fit(column, np.log(sizes[sizes > 1]))
        length.indicator = not lengths.all()
        hashes, counts = np.unique(np.concatenate([own for own, _ in found]), return_counts=True)
        counts[np.isin(hashes, ngrams.count_ngrams([""])[0])] = 0  # An empty text is a lone space.
        kept = np.argsort(-counts, kind="stable")[:MAX_BAG_IDS]
        kept = kept[counts[kept] >= MIN_COUNT]
        hashes, idf = hashes[kept], 1 + np.log((1 + len(sample)) / (1 + counts[kept]))
        rarities = np.rint(
            idf * np.where(hashes % ngrams.FAMILIES == ngrams.WORDS, WORD, OTHER)
        ).astype(int)
        # A character adds up to four n-grams. The longest 2% of texts may lose their lightest.
        long = int(np.sort(lengths)[len(texts) * 49 // 50])
        room = min(MAX_ENTRIES, max(MAX_VALUES // len(texts), MIN_ENTRIES))
        entries = min(max(64 * (long // 16 + 1), MIN_ENTRIES), room) if embed else DENSE_WIDTH
        return cls(column, hashes.tolist(), rarities.tolist(), entries, embed, length)

    def width(self) -> int:
        return self.entries + self.length.width() + (self.model.size if self.model else 0)

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        texts, fill = values.tolist(), _fill_bags if self.embed else _fill_vectors
        for block in ngrams.blocks(texts):
            rows, ids, weights, lengths = self._weigh(texts[block])
            fill(rows, ids, weights, out[block, : self.entries])
            self.length.encode(lengths, out[block, self.entries :])
        if self.model:
            out[:, -self.model.size :] = self.model.embed(texts)

    def unknown(self, inputs: np.ndarray) -> np.ndarray:
        """Which encoded rows have no n-grams."""
        return np.count_nonzero(inputs[:, : self.entries], axis=1) == 0

    def make_dense(self, inputs: np.ndarray) -> None:
        """Turns the bags in encoded rows into vectors, for a model that cannot look ids up."""
        if self.embed:
            ids, weights = unpacked(bags := inputs[:, : self.entries], MAX_BAG_IDS)
            _fill_vectors(np.indices(ids.shape)[0].ravel(), ids.ravel(), weights.ravel(), bags)

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hashes in order, with one more that is greater than any; their ids; the rarities."""
        hashes = np.array([*self.hashes, ngrams.HASHES])
        ids = np.argsort(hashes)
        return hashes[ids], ids, np.array(self.rarities, float)

    def _weigh(self, texts: Sequence[str]) -> tuple[np.ndarray, ...]:
        """The text, the id and the weight of each n-gram that counts; each text's length."""
        (known, ids, rarities), (hashes, rows, counts) = self._lookup, ngrams.count_ngrams(texts)
        places = np.searchsorted(known, hashes)
        found = known[places] == hashes
        sizes = _sizes(hashes, rows)
        familiar = KNOWN_ONE_IN * _sizes(hashes, rows, found) >= sizes
        lengths = np.where(sizes > 1, np.where(familiar, np.log(sizes), self.length.median), np.nan)
        found &= familiar[rows]
        ids = ids[places[found]]
        weights = np.rint(rarities[ids] * (1 + np.log(counts[found]))).astype(np.int64)
        return rows[found], ids, np.minimum(weights, BAG_LEVELS - 1), lengths


def _sizes(hashes: np.ndarray, rows: np.ndarray, which: np.ndarray | bool = True) -> np.ndarray:
    """How many n-grams each text has, without the shapes, which all scripts share. Empty is 1."""
    return np.bincount(rows, which & (hashes % ngrams.FAMILIES != ngrams.SHAPES))


def _fill_bags(rows: np.ndarray, ids: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    # One sort orders the entries by row, then from the heaviest down, then by id.
    keys = np.sort((rows * BAG_LEVELS + BAG_LEVELS - 1 - weights) * MAX_BAG_IDS + ids)
    keys, ids = np.divmod(keys, MAX_BAG_IDS)
    rows, lightness = np.divmod(keys, BAG_LEVELS)
    places = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(out)))[rows]
    kept = places < out.shape[1]
    out[rows[kept], places[kept]] = (ids * BAG_LEVELS + BAG_LEVELS - 1 - lightness)[kept]


def _fill_vectors(rows: np.ndarray, ids: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    sums = np.bincount(rows * out.shape[1] + ids % out.shape[1], weights, out.size)
    sums = sums.reshape(out.shape)
    out[...] = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1)
