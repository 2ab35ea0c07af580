"""Tells a column of prose from one of names, ids, codes or categories."""

from collections.abc import Collection
from itertools import islice

from nnframe.datasets.table.cells.words import words
from nnframe.datasets.table.ngrams import UNSPACED

MIN_TEXTS = 8  # With fewer different ones, a column holds categories.
SAMPLE = 1000  # This many cells are looked at, and as many characters of each.
# Prose has at least this many words in a cell, on average.
SENTENCE, PHRASE = 5, 2.5
BY_HEADER = {"name": 6, "names": 6, "address": 12, "code": 12, "id": 12}


def is_prose(name: str, cells: Collection[str], rows: int) -> bool:
    """`cells` are the different ones among the `rows` that are filled."""
    if len(cells) < MIN_TEXTS or len(cells) <= min(rows / 10, 1000):
        return False
    sample = [cell[:SAMPLE] for cell in islice(cells, 0, None, len(cells) // SAMPLE + 1)]
    joined = " ".join(sample)
    # Where no space stands between words, a word is about two ideographs, or four letters.
    unspaced = sum(1 / 2 if each >= "\u3400" else 1 / 4 for each in UNSPACED.findall(joined))
    tokens = UNSPACED.sub(" ", joined).split()
    spaced = [t for t in tokens if any(map(str.isalpha, t)) and not any(map(str.isdigit, t))]
    count, numbers = len(spaced) + unspaced, sum(any(map(str.isdigit, t)) for t in tokens)
    if count < 1.5 * numbers:
        return False
    # Names are as short as phrases, but have capitals. Phrases that repeat are categories.
    phrases = sum(map(str.islower, spaced)) > count / 2 and len(cells) > rows / 2
    least = PHRASE if phrases else SENTENCE - 1 if unspaced > len(spaced) else SENTENCE
    return count / len(sample) >= BY_HEADER.get("".join(words(name)[-1:]), least)
