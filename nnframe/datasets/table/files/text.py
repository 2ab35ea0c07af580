"""A file's bytes as text, a block of lines at a time."""

import codecs
import contextlib
import io
import logging
import re
from typing import Any

import numpy as np

from nnframe.backends.memory import readable
from nnframe.datasets.table.files.source import Format
from nnframe.errors import NNFrameError, warn

MAX_LINE = 2**22
PROGRESS_BYTES = 2**25
SAMPLE_BYTES = 2**16
# In these a line end has a zero byte.
WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
CONTROLS = re.compile("[\x01-\x08\x0e-\x19]")
FOREIGN = re.compile(r"[^\0-\x7f]{4}")
WRAPPED = re.compile(r'^"((?:[^"\n]++|"")++)"[,;\t]*$', re.MULTILINE)

log = logging.getLogger("nnframe")


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A file may be ASCII for megabytes before its first accent, or be joined from two files.
codecs.register_error("nnframe.windows-1252", _as_windows_1252)


class Text:
    """A text file in which every line ends in \\n.

    Attributes:
        start: How the text begins, which tells its format.
        count: How many lines have been read.
        wrapped: Whether to take off the quotes around whole lines.
    """

    def __init__(
        self, stream: Any, size: int, name: str, form: Format, stack: contextlib.ExitStack
    ) -> None:
        self.name, self.size, self.count, self.wrapped = name, size, 0, False
        sample = stream.peek(SAMPLE_BYTES)
        codec, self.encoding = _encoding(sample, form)
        errors = "nnframe.windows-1252" if codec == "utf-8" else "strict"
        self.text = stack.enter_context(io.TextIOWrapper(stream, codec, errors))
        self.start = sample.decode(codec, "replace").lstrip("\ufeff")
        if len(CONTROLS.findall(self.start[:4096])) > 4 + len(self.start[:4096]) / 50:
            raise NNFrameError(
                f"{name} is not text, Parquet, Feather or a workbook. Save it as a CSV file."
            )
        if self.encoding == "windows-1252" != form.encoding and FOREIGN.search(self.start):
            warn(
                f"{name} is read as Windows-1252, but has more accents in a row than its languages "
                "do. If it is in another encoding, save it as UTF-8, or set encoding for training."
            )
        self.bar: Any = None
        if size >= PROGRESS_BYTES and stream.seekable() and log.isEnabledFor(logging.INFO):
            from tqdm import tqdm

            log.info("Reading %s (%s).", name, readable(size))
            bar = tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None)
            self.bar = stack.enter_context(bar)

    def read(self, size: int) -> str:
        """Whole lines, of about `size` characters in all. Empty at the end of the file."""
        try:
            text = self.text.read(size)
            text += (end := self.text.readline(MAX_LINE))
        except (UnicodeError, OSError) as error:
            raise NNFrameError(
                f"{self.name} cannot be read as {self.encoding} text ({error}). "
                "Set encoding, or save it as UTF-8."
            ) from None
        if not self.count:
            text = text.lstrip("\ufeff")
        # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
        text = (text.replace("\0", "") if "\0" in text else text).rstrip("\x1a")
        if text and not text.endswith("\n"):
            text += "\n"
        data = np.frombuffer(text.encode(errors="replace"), np.uint8)
        self.count += int(np.count_nonzero(data == ord("\n")))  # text.count is much slower.
        if len(end) == MAX_LINE:
            raise NNFrameError(
                f"{self.name}:{self.count}: the line is longer than the limit of {MAX_LINE:,} "
                "characters. Is this a table?"
            )
        if self.bar is not None:
            self.bar.update(self.text.buffer.tell() - self.bar.n)
        return unwrapped(text) if self.wrapped else text

    def rewind(self) -> None:
        self.text.seek(0)
        self.count = 0


def unwrapped(text: str) -> str:
    return WRAPPED.sub(lambda match: match[1].replace('""', '"'), text)


def _encoding(sample: bytes, form: Format) -> tuple[str, str]:
    """The codec to read with, and the encoding's name."""
    from charset_normalizer import from_bytes  # It is slow to import, and only files need it.

    if form.encoding and form.binding:
        return form.encoding, form.encoding
    end = len(sample)
    while len(sample) >= SAMPLE_BYTES and (end % 4 or not sample[end - 2 : end].isascii()):
        end -= 1  # A sample that ends within a character would not decode.
    allowed = ["utf_8", "cp1252", *(WIDE if b"\0" in sample else ())]
    # The usual threshold is for prose, and a table is mostly digits and signs.
    found = from_bytes(sample[:end], threshold=1, cp_isolation=allowed, preemptive_behaviour=False)
    name = best.encoding.replace("_", "-") if (best := found.best()) else "cp1252"
    if name == "cp1252" and any(match.encoding == "utf_8" for match in found):
        name = "utf-8"  # Other text is hardly ever valid UTF-8, however odd its letters look.
    if name == "cp1252":
        return form.encoding or "utf-8", form.encoding or "windows-1252"
    return name, name
