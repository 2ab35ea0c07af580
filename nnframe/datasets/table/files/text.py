"""From bytes to lines: compression, encoding, line ends and the progress bar."""

import codecs
import contextlib
import importlib
import io
import logging
import os
import re
import zlib
from typing import IO, Any

import numpy as np

from nnframe.backends.memory import readable
from nnframe.datasets.table.files.source import Format
from nnframe.errors import NNFrameError

MAX_LINE = 2**22
# Tables shrink to a fifth or a tenth of their size, and files built to fill memory to a thousandth.
MAX_EXPANSION, FREE_BYTES = 200, 2**26
PROGRESS_BYTES = 2**25

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\xfd7zXZ": "lzma"}
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
CONTROLS = re.compile("[\x01-\x08\x0e-\x19]")

log = logging.getLogger("nnframe")


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A file may be ASCII for megabytes before its first accent, or be joined from two files.
codecs.register_error("nnframe.windows-1252", _as_windows_1252)


class Text:
    """A text file in which every line ends in \\n. `count` is how many lines have been read."""

    def __init__(self, file: IO[bytes], name: str, form: Format, stack: contextlib.ExitStack):
        self.name, self.file, self.count = name, file, 0
        stream, self.size = _decompressed(file, name)
        codec, self.encoding = _encoding(stream.peek(2**16), form)
        errors = "nnframe.windows-1252" if codec == "utf-8" else "strict"
        self.text = stack.enter_context(io.TextIOWrapper(stream, codec, errors))
        self.bar = _progress_bar(name, os.fstat(file.fileno()).st_size, stack)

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
            if len(CONTROLS.findall(text[:4096])) > 4 + len(text[:4096]) / 50:
                raise NNFrameError(
                    f"{self.name} is not text, Parquet or a workbook. Save it as a CSV file."
                )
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
            self.bar.update(self.file.tell() - self.bar.n)
        return text


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MAX_EXPANSION * packed:
        raise NNFrameError(
            f"{name} unpacks to more than the limit of {MAX_EXPANSION} times its size "
            f"({readable(unpacked)} from {readable(packed)}). If you trust it, save it as a "
            "plain CSV file."
        )


def _decompressed(file: Any, name: str) -> tuple[Any, int]:
    """The bytes, and how many. A compressed file is read twice, to refuse it early."""
    kind = next((k for magic, k in COMPRESSIONS.items() if file.peek(8).startswith(magic)), None)
    if kind is None:
        return file, os.fstat(file.fileno()).st_size
    module = importlib.import_module(kind)
    try:
        with module.open(file) as stream:
            while stream.read(2**20):
                check_expansion(name, file.tell(), stream.tell())
            size = stream.tell()
        file.seek(0)
    except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
        raise NNFrameError(
            f"{name}: the file is truncated or damaged ({error}). Fetch or save it again."
        ) from None
    return io.BufferedReader(module.open(file), 2**16), size


def _encoding(start: bytes, form: Format) -> tuple[str, str]:
    """The codec to read with, and the encoding's name."""
    name = form.encoding if form.binding else None
    name = name or next(
        (name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)), None
    )
    even, odd = start[::2].count(0), start[1::2].count(0)
    if not name and abs(even - odd) > len(start) / 10:  # In UTF-16, ASCII has a zero byte.
        name = "utf-16-be" if even > odd else "utf-16-le"
    if name:
        return name, name
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return form.encoding or "utf-8", form.encoding or "windows-1252"
    return "utf-8", "utf-8"


def _progress_bar(name: str, size: int, stack: contextlib.ExitStack) -> Any:
    if size < PROGRESS_BYTES or not log.isEnabledFor(logging.INFO):
        return None
    from tqdm import tqdm

    log.info("Reading %s (%s).", name, readable(size))
    bar = tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None)
    return stack.enter_context(bar)
