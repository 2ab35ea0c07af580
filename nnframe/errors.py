"""The exceptions and warnings that nnframe raises, and helpers for wording them."""

import importlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

__all__ = ["ExperimentFailed", "NNFrameError"]

Key = tuple[str | int, ...]

# It holds the list that collects warnings, and whether they are shown too.
_collector: ContextVar[tuple[list[str], bool]] = ContextVar("warnings")


class NNFrameError(ValueError):
    """Something that the user can put right. The message says where, why and how."""


class ExperimentFailed(NNFrameError):
    """The input was fine, but the gradient check failed or training diverged."""


class SettingError(NNFrameError):
    """A bad setting. `key` leads to it, so that a YAML reader can add the line.

    When the key is that of a whole mapping, `entry` names the line within it to point at.
    """

    def __init__(self, problem: str, key: Key = (), entry: str = "") -> None:
        super().__init__(problem, key, entry)
        self.problem = problem
        self.key = key
        self.entry = entry

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.problem}" if self.key else self.problem


class Interrupted(KeyboardInterrupt):
    """A run stopped by a signal, and saved. The message says how to resume it."""


@contextmanager
def within(*key: str | int) -> Iterator[None]:
    """Prefixes `key` to the key of a SettingError that the enclosed code raises."""
    try:
        yield
    except SettingError as error:
        error.key = (*key, *error.key)
        raise


def warn(message: str) -> None:
    """Issues a UserWarning, which is attributed to the caller's caller."""
    collected, show = _collector.get(([], True))
    collected.append(message)
    if show:
        warnings.warn(message, stacklevel=3)


@contextmanager
def collected_warnings(show: bool = False) -> Iterator[list[str]]:
    """Keeps what `warn` is given in this thread, whatever the filters.

    `catch_warnings` would take every thread's.
    """
    token = _collector.set((messages := list[str](), show))
    try:
        yield messages
    finally:
        _collector.reset(token)


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """The enclosed code's warnings are neither shown nor collected."""
    with collected_warnings(), warnings.catch_warnings(action="ignore"):
        yield


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def brief(value: object, limit: int = 60) -> str:
    """A value as a message should quote it."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def examples(values: Sequence[object], limit: int = 8, width: int = 40) -> str:
    """The first few values, as a message should quote them."""
    text = ", ".join(brief(value, width) for value in values[:limit])
    return f"{text}, ..." if len(values) > limit else text


def suggest(name: object, valid: Iterable[object]) -> str:
    """The sentence that follows an unknown name: the nearest valid one, or else the choices."""
    import difflib

    names = {str(choice).lower(): str(choice) for choice in valid}
    if near := difflib.get_close_matches(str(name).lower()[:200], names, n=1):
        return f"Did you mean {names[near[0]]!r}?"
    choices = list(names.values())
    more = f", and {len(choices) - 30} more" if len(choices) > 30 else ""
    return f"Choose from: {', '.join(choices[:30])}{more}." if choices else "There are none."


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise NNFrameError(f"{purpose} needs {package}: pip install {package}") from error
