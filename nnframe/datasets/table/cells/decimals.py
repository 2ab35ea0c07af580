"""Reads many plain numbers at once, from their bytes."""

import numpy as np

MAX_CHARACTERS = 32
SCALES = np.array([sign * float(10**k) for sign in (1, -1) for k in range(MAX_CHARACTERS)])


def plain_decimals(windows: np.ndarray, lengths: np.ndarray, decimal: str) -> np.ndarray:
    """The value of each cell like -12.5, and NaN for any other.

    Row i of `windows` starts with cell i; its width is a multiple of 4. Up to 15 digits the value
    is exactly what float() gives; beyond, its last bits may differ.
    """
    sizes = np.minimum(lengths, MAX_CHARACTERS + 1).astype(np.uint8)
    characters = windows.T.copy()  # Row k: the k-th character of each cell, or 0 past its end.
    characters *= (np.arange(len(characters), dtype=np.uint8)[:, None] < sizes).view(np.uint8)

    digits = characters - np.uint8(ord("0"))
    is_digit = (digits < 10).view(np.uint8)
    negative = (characters[0] == ord("-")).view(np.uint8)
    count, points, places = np.zeros((3, len(sizes)), np.uint8)
    for digit, point in zip(is_digit, (characters == ord(decimal)).view(np.uint8), strict=True):
        count += digit
        points += point
        places += points & digit

    values = _whole(digits * is_digit, is_digit * np.uint8(9) + np.uint8(1))
    values /= SCALES.take(places + negative * np.uint8(MAX_CHARACTERS), mode="clip")
    values[(count == 0) | (points > 1) | (count + points + negative != sizes)] = np.nan
    return values


def _whole(digits: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Horner's rule, value * shift + digit. Small integers are faster, so fours go first."""
    for dtype in np.uint8, np.uint16:
        digits, shifts = digits.astype(dtype, copy=False), shifts.astype(dtype, copy=False)
        digits, shifts = digits[::2] * shifts[1::2] + digits[1::2], shifts[::2] * shifts[1::2]
    values = digits[0].astype(float)
    for digit, shift in zip(digits[1:], shifts[1:], strict=True):
        values *= shift
        values += digit
    return values
