"""Dotted paths into plain data: `model.layers.0.nout`."""

from typing import Any

from nnframe.config.yaml_text import MAX_DEPTH
from nnframe.errors import Key, SettingError, brief, dotted


def assign(data: dict[str, Any], path: str, value: Any) -> Key:
    """Sets the value at a path, making mappings on the way. Returns the path as a key."""
    parts = path.split(".")
    if len(parts) > MAX_DEPTH:
        raise SettingError(f"the path is deeper than the limit of {MAX_DEPTH} levels.")
    if parts[0] == "layers":  # A layer's path, as messages give it.
        parts.insert(0, "model")
    node: Any = data
    key: Key = ()
    for i, part in enumerate(parts, 1):
        name = _index(node, part, key)
        key = (*key, name)
        if i == len(parts):
            node[name] = value
        elif (inner := node[name] if isinstance(node, list) else node.get(name)) is None:
            node[name] = {}
        elif isinstance(inner, str):  # A bare name, which now gets fields.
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
        raise SettingError(
            f"is a list: choose an entry from 0 to {len(node) - 1}, not {part!r}.", key
        )
    return number


def flatten(data: Any, key: Key = ()) -> dict[str, Any]:
    """Every scalar, by its path."""
    if not isinstance(data, dict | list) or not data:
        return {dotted(key): data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {path: v for name, item in items for path, v in flatten(item, (*key, name)).items()}
