"""An experiment's settings, with where each came from: a line of a file, or an override."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from nnframe.component.convert import Reader
from nnframe.component.fields import C
from nnframe.config import yaml_text
from nnframe.errors import Key, NNFrameError, SettingError, brief, dotted

# A file gives these fields of the backend at its top level, under these names.
TOP_LEVEL_KEYS = {"rng_seed": "seed", "batch_size": "batch_size"}
# These map a column or a label to a value, so a dot after them is part of its name.
BY_NAME = re.compile(r"((?:.*\.)?dataset\.(?:columns|extra_missing|class_weights))\.(.+)")
PLAIN_WITH_HASH = re.compile(r"""(?!\s*["'\[{]).*#""")  # A command line has no comments.


class Origin(NamedTuple):
    location: str  # Messages start with it.
    folder: Path  # Relative paths start from it.


class Document(Reader):
    def __init__(self, data: dict[str, Any], origins: dict[Key, Origin] | None = None) -> None:
        super().__init__()
        self.data, self.origins = data, {(): Origin("", Path())} | (origins or {})

    @classmethod
    def read(cls, path: Path) -> Self:
        data, lines = yaml_text.parse(_read_text(path), lambda line: f"{path}:{line}")
        if not isinstance(data, dict):
            found = "the file is empty" if data is None else f"the file holds {brief(data, 40)}"
            raise NNFrameError(
                f"{path}:1: {found}, but an experiment is a mapping. The least is\n"
                "  dataset: {type: Table, path: data.csv, target: column}"
            )
        origins = {key: Origin(f"{path}:{line}", path.parent) for key, line in lines.items()}
        return cls(data, origins)

    def override(self, settings: Iterable[str]) -> None:
        """Applies settings of the form key.path=value."""
        for setting in settings:
            path, equals, text = setting.partition("=")
            location = f"override {brief(setting)}"
            if not equals or not all(_parts(path)):
                raise NNFrameError(f"{location}: write it as key.path=value, such as epochs=5.")
            if PLAIN_WITH_HASH.match(text):
                value = text.strip()
            else:
                value, _ = yaml_text.parse(text, lambda line: location)  # noqa: B023
            try:
                key = assign(self.data, path, value)
            except SettingError as error:
                raise NNFrameError(f"{location}: {error}") from None
            self.origins = {k: origin for k, origin in self.origins.items() if k[: len(key)] != key}
            for end in range(1, len(key) + 1):
                self.origins.setdefault(key[:end], Origin(location, Path()))

    def build(self, family: type[C], default_type: str) -> C:
        with self.located():
            return self.component({"type": default_type} | self.data, family, ())

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the file and line to a SettingError from the enclosed code."""
        try:
            yield
        except SettingError as error:
            location = self._origin((*error.key, error.entry)).location
            raise NNFrameError(f"{location}: {error}" if location else str(error)) from error

    def path(self, path: Path, key: Key) -> Path:
        return Path(os.path.normpath(self._origin(key).folder / os.path.expanduser(path)))

    def component(self, config: Any, family: type[C], key: Key) -> C:
        if key[-1:] == ("backend",) and isinstance(config, dict):
            for name, instead in TOP_LEVEL_KEYS.items():
                if name in config:
                    problem = f"in a file this stands at the top level. Write `{instead}:` there."
                    raise SettingError(problem, (*key, name))
        return super().component(config, family, key)

    def _origin(self, key: Key) -> Origin:
        as_typed = tuple(map(str, key))  # An override numbers the default model's layers in text.
        return self.origins.get(key) or self.origins.get(as_typed) or self._origin(key[:-1])


def _read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read(yaml_text.MAX_BYTES + 1)
    except OSError as error:
        raise NNFrameError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if len(raw) > yaml_text.MAX_BYTES:
        raise NNFrameError(
            f"{path} is larger than the limit of {yaml_text.MAX_BYTES:,} bytes for an experiment "
            "file. To train on a table, use: nnframe fit FILE --target COLUMN"
        )
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def full_path(path: str) -> str:
    """Messages give a layer's path without `model`, so a user may too."""
    return f"model.{path}" if path.partition(".")[0] in ("layers", "nodes") else path


def _parts(path: str) -> list[str]:
    named = BY_NAME.fullmatch(path)
    return [*named[1].split("."), named[2]] if named else full_path(path).split(".")


def assign(data: dict[str, Any], path: str, value: Any) -> Key:
    """Sets the value at a path such as `model.layers.0.nout`, and returns the path as a key."""
    parts = _parts(path)
    if len(parts) > yaml_text.MAX_DEPTH:
        raise SettingError(f"the path is deeper than the limit of {yaml_text.MAX_DEPTH} levels.")
    node: Any = data
    key: Key = ()
    for i, part in enumerate(parts, 1):
        name = _index(node, part, key)
        key = (*key, name)
        if i == len(parts):
            node[name] = value
        elif (inner := node[name] if isinstance(node, list) else node.get(name)) is None:
            node[name] = {}
        elif isinstance(inner, str):  # A bare name becomes a mapping, to hold the new field.
            node[name] = {"type": inner}
        node = node[name]
    return key


def _index(node: Any, part: str, key: Key) -> Any:
    number = int(part) if part.isdecimal() and len(part) < 10 else None
    if isinstance(node, dict):
        return number if number is not None and number in node else part
    if not isinstance(node, list):
        raise SettingError(f"is {brief(node)}, which has no {part!r} within it.", key)
    if number is None or number >= len(node):
        problem = f"is a list: choose an entry from 0 to {len(node) - 1}, not {part!r}."
        raise SettingError(problem, key)
    return number


def differences(before: dict[str, Any], now: dict[str, Any], paths: Iterable[str]) -> list[str]:
    """A phrase for each of these paths at which two flattened settings differ."""
    changed = (path for path in paths if before.get(path) != now.get(path))
    return [f"{path} was {before.get(path)!r}, and is now {now.get(path)!r}" for path in changed]


def flatten(data: Any, key: Key = ()) -> dict[str, Any]:
    """Returns every scalar, by its dotted path."""
    if not isinstance(data, dict | list) or not data:
        return {dotted(key): data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {path: v for name, item in items for path, v in flatten(item, (*key, name)).items()}
