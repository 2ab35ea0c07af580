"""Standard output and error, made safe from users' text and from readers that go away."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# This matches the C0 and C1 controls except tab and newline, and the bidirectional overrides.
# A progress bar starts each write with a carriage return, so that one passes.
CONTROLS = re.compile(r"(?!\A\r)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """The text with its control characters spelled out, as in a Python string."""
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


class Stream:
    """Stands in for a text file. After a failed write, it discards all that follows.

    `escapes` is whether control characters are spelled out; `ignored` are the errors not raised.
    """

    def __init__(self, file: Any, escapes: bool, ignored: tuple[type[OSError], ...]) -> None:
        self.file, self.escapes, self.ignored = file, escapes, ignored

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)

    def write(self, text: str) -> int:
        with self._guarded():
            self.file.write(visible(text) if self.escapes else text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self.file.flush()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with open(os.devnull, "wb") as null:  # Otherwise Python's last flush would fail.
                os.dup2(null.fileno(), self.file.fileno())
            if not isinstance(error, self.ignored):
                raise


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Standard output may be data, so it is escaped only on a terminal."""
    before = sys.stdout, sys.stderr
    out, err = map(_usable, before)
    sys.stdout = Stream(out, out.isatty(), (BrokenPipeError,))
    sys.stderr = Stream(err, True, (OSError,))
    try:
        yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        sys.stderr.flush()
        sys.stdout, sys.stderr = before


def _usable(file: Any) -> Any:
    """Python gives None for a stream that was closed before it started."""
    file = file or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(file, io.TextIOWrapper):
        file.reconfigure(errors="backslashreplace")
    return file


@contextmanager
def data_output() -> Iterator[Any]:
    """Standard output in UTF-8, for a command that should stop on a BrokenPipeError."""
    out = sys.stdout
    if isinstance(out, Stream):
        out = Stream(out.file, out.escapes, ())
        if isinstance(out.file, io.TextIOWrapper):
            out.file.reconfigure(encoding="utf-8")
    yield out
    out.flush()
