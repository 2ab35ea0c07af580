"""Decodes image files to squares of RGB pixels."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.errors import NNFrameError, require, warn
from nnframe.text import count, some

MAX_PIXELS = 120_000_000
# Pillow knows more, but some of those run another program. The content tells, and not the suffix.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")
SUFFIXES = {*(f".{name.lower()}" for name in FORMATS), ".jpg", ".jfif", ".tif", ".pgm"}
MAX_NAMED = 20  # One warning names this many of the files that are in no image format.

_catching_warnings = threading.Lock()  # Python keeps one list of filters for all threads.


class NoImage(NNFrameError):
    """A file that neither is an image nor is named like one."""


def readable_photos(files: Iterable[Path], size: int) -> Iterator[tuple[Path, np.ndarray]]:
    """Each file with its pixels. Those that cannot be read are named and left out."""
    pillow()
    others = []
    for file in files:
        try:
            yield file, read_photo(file, size)
        except NoImage:
            others.append(str(file))
        except NNFrameError as error:
            warn(f"Left out {error}")
    if others:
        warn(
            f"Left out {count(len(others), 'file')} in none of the formats {', '.join(FORMATS)}: "
            f"{some(others, MAX_NAMED)}."
        )


def read_photo(file: Path, size: int) -> np.ndarray:
    """The largest central square, upright, as bytes of shape (size, size, 3)."""
    pil = pillow()
    if not file.is_file():
        raise NNFrameError(f"{file}: there is no such file. Check the path.")
    formats = [name for name in FORMATS if name in pil.OPEN]
    try:
        with (
            _catching_warnings,
            warnings.catch_warnings(action="ignore"),
            pil.open(file, formats=formats) as image,
        ):
            if image.width * image.height <= MAX_PIXELS:  # Only the header has been read so far.
                return _square(image, size)
    except pil.DecompressionBombError:
        pass
    except pil.UnidentifiedImageError:
        kind = NNFrameError if file.suffix.lower() in SUFFIXES else NoImage
        raise kind(f"{file}: it is damaged, or is no image. Save it as JPEG or PNG.") from None
    except Exception as error:  # Damage shows as an exception of almost any type.
        raise NNFrameError(
            f"{file}: it cannot be read ({error}). Fetch or save it again."
        ) from None
    raise NNFrameError(f"{file}: it has more than {MAX_PIXELS:,} pixels. Scale it down.")


def pillow() -> Any:
    module = require("PIL.Image", "pillow", "Reading photos")
    module.init()
    return module


def _square(image: Any, size: int) -> np.ndarray:
    from PIL import Image, ImageOps

    image.draft(None, (2 * size, 2 * size))  # A large JPEG is decoded at a fraction of its size.
    image.load()
    with suppress(Exception):  # Cameras write faulty EXIF beside sound pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":  # Pillow would clip these at 255.
        values = np.nan_to_num(np.asarray(image, np.float32))
        unbounded = image.mode == "F" or (image.format, image.mode) == ("TIFF", "I")
        top = values.max() if unbounded else 65535
        white = next((each for each in (1, 255, 65535) if top <= each), top)
        image = Image.fromarray((values * (255 / white)).clip(0, 255).round().astype(np.uint8))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image)[..., :3]
