"""Unpacks a compressed file, or an archive of one table, as a stream."""

import contextlib
import io
import os
import re
import tarfile
import zipfile
from typing import Any

from nnframe.datasets.table.files.source import check_expansion, reader_errors
from nnframe.errors import NNFrameError, examples

BUFFER = 2**16
ZIP = b"PK\x03\x04"
WORKBOOK_PART = re.compile(r"xl/|content\.xml$")
CLUTTER = re.compile(r"(^|/)(\.[^./]|__MACOSX/|readme|licen[cs]e|thumbs\.db)", re.IGNORECASE)


def unpack(file: Any, name: str, stack: contextlib.ExitStack) -> tuple[Any, int]:
    """The table's bytes, and how many. A packed file is read twice, to refuse it early."""
    from xopen import xopen  # It is slow to import, and only files need it.

    stream, size = file, os.fstat(file.fileno()).st_size
    file.raw.name = ""  # xopen would trust a suffix, which stays when a browser unpacks a file.
    with reader_errors(name):
        if file.peek(4).startswith(ZIP):
            archive = zipfile.ZipFile(file)
            if any(map(WORKBOOK_PART.match, archive.namelist())):
                file.seek(0)
                return file, size
            stream = archive.open(_only_table(name, archive.namelist()))
        stream = stack.enter_context(xopen(stream, "rb", threads=0))
        if stream is not file:
            size = 0
            while piece := stream.read(2**20):
                check_expansion(name, file.tell(), size := size + len(piece))
            stream.seek(0)
            stream = io.BufferedReader(stream, BUFFER)
        if stream.peek(BUFFER)[257:263] in (b"ustar\0", b"ustar ") and b"\0" in stream.peek()[:157]:
            tar = stack.enter_context(tarfile.TarFile(fileobj=stream))
            member = tar.getmember(_only_table(name, [m.name for m in tar if m.isfile()]))
            check_expansion(name, os.fstat(file.fileno()).st_size, size := member.size)
            stream = io.BufferedReader(tar.extractfile(member), BUFFER)
    return stream, size


def _only_table(name: str, members: list[str]) -> str:
    files = [member for member in members if not (member.endswith("/") or CLUTTER.search(member))]
    if len(files) != 1:
        raise NNFrameError(
            f"{name} is an archive of {len(files):,} files ({examples(files)}). Unpack it, and "
            "give the table."
        )
    return files[0]
