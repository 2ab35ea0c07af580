"""Hashes the n-grams of texts' words, characters and shapes, in any script.

Model files hold these hashes, so they must never change. They take one character at a time, and
use only integer arithmetic, so that `export/ngrams.py` can compute the same ones.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

MAX_CHARACTERS = 20_000  # The rest of a longer text is not read.
BLOCK_CHARACTERS = 2**16  # About this many are hashed at a time.
FOLDED = 4  # A character is folded to at most this many.
# Thai, Lao, Myanmar, Khmer, kana and ideographs: these scripts put no space between words.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
UNASSIGNED = ("Cn", "Co", "Cs")  # These categories are all read as U+FFFD.
KINDS = 8  # A unit is KINDS * code point + kind.
SPACE, SIGN, LETTER, CAPITAL, DIGIT = range(1, 6)  # The last three spell words.
FAMILIES = 4  # A hash is its family's number, modulo this.
CHARACTERS, WORDS, SHAPES = range(3)  # A shape is a run of kinds, such as four digits.
LONGEST = {CHARACTERS: 5, WORDS: 2, SHAPES: 4}
PRIME, BASE = 2**31 - 1, 1_103_515_245
HASHES = FAMILIES * PRIME  # Every hash is less than this.
# A word's letters have another base, or they would cancel against those of the next word.
POWERS = np.array([pow(950_706_376, place + 1, PRIME) for place in range(64)])


@cache
def units_of(character: str) -> tuple[int, ...]:
    """The character without its case and its compatibility form. Zeros fill the tuple."""
    category = unicodedata.category(character)
    if character.isspace() or category == "Cc":
        character = " "
    elif category in UNASSIGNED:
        character = "\ufffd"
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    units = [KINDS * ord(each) + _kind(each, character.isupper()) for each in folded]
    return (*units, *[0] * FOLDED)[:FOLDED]


def _kind(character: str, upper: bool) -> int:
    if character == " ":
        return SPACE
    # Marks are the vowels of Indic scripts.
    if unicodedata.category(character)[0] not in "LMN" or UNSPACED.match(character):
        return SIGN
    return DIGIT if character.isdigit() else CAPITAL if upper else LETTER


def blocks(texts: Sequence[str]) -> Iterator[slice]:
    """Divides the texts into runs whose n-grams take little memory."""
    ends = np.cumsum([min(len(text), MAX_CHARACTERS) + 2 for text in texts]) // BLOCK_CHARACTERS
    starts = np.flatnonzero(np.diff(ends, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(texts)])


def count_ngrams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each n-gram's hash, a text that has it, and how often; in the order of the hashes."""
    units, rows = _units(texts)
    runs = [
        *_runs(units // KINDS, rows, CHARACTERS),
        *_runs(*_words(units, rows), WORDS),
        *_runs(units % KINDS, rows, SHAPES),
    ]
    keys = np.concatenate([hashes * len(texts) + own for hashes, own in runs])
    distinct, counts = np.unique(keys, return_counts=True)
    return *np.divmod(distinct, len(texts)), counts


def _units(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The texts' units end to end, and the text of each. One space stands around each word."""
    padded = [f" {text[:MAX_CHARACTERS]} " for text in texts]
    points = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), "<u4")
    present, places = np.unique(points, return_inverse=True)
    units = np.array([units_of(chr(point)) for point in present.tolist()])[places].ravel()
    rows = np.arange(len(texts)).repeat([FOLDED * len(text) for text in padded])
    units, rows = units[units > 0], rows[units > 0]
    kept = (units % KINDS != SPACE) | _changes(units) | _changes(rows)
    return units[kept], rows[kept]


def _words(units: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each word, and its text. A sign, or a letter of an unspaced script, is a word."""
    kinds = np.minimum(units % KINDS, LETTER)
    begins = (kinds == SIGN) | _changes(kinds)
    units, rows, begins = (each[kinds != SPACE] for each in (units, rows, begins))
    starts = np.flatnonzero(begins)
    places = np.arange(len(units)) - starts[begins.cumsum() - 1]
    terms = units // KINDS * POWERS[places % len(POWERS)] % PRIME
    return np.add.reduceat(terms, starts) % PRIME, rows[starts]


def _runs(
    units: np.ndarray, rows: np.ndarray, family: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The hash and the text of each run of units within a text, up to the family's longest."""
    hashes, firsts = np.ones_like(units), rows
    for more in range(LONGEST[family]):
        hashes = (hashes * BASE + units[more:]) % PRIME
        within = firsts == rows[more:]
        yield FAMILIES * hashes[within] + family, firsts[within]
        hashes, firsts = hashes[:-1], firsts[:-1]


def _changes(values: np.ndarray) -> np.ndarray:
    return np.diff(values, prepend=-1) != 0
