"""Writes a model file. docs/runs.md specifies it, and `nnframe.load` reads it."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from nnframe.component.convert import Reader, components, to_config
from nnframe.component.fields import BUILTINS
from nnframe.datasets.encoders import ArrayEncoder, Encoder
from nnframe.datasets.named import NamedEncoder
from nnframe.datasets.targets import Classes, Flags, NamedTargets, Target, Values
from nnframe.errors import NNFrameError
from nnframe.model.heads import Head
from nnframe.model.state import Tensors, holders, prefixed
from nnframe.storage import tensor_file

ENCODER_PREFIX = "encoder."
EVIDENCE_PREFIX = "evidence."  # These tensors are for intervals and explanations.


def save_models(
    path: Path,
    models: Sequence[Any],
    encoder: Encoder | None = None,
    target: Target | None = None,
    evidence: Tensors | None = None,
) -> None:
    """Without an encoder and a target, arrays go in and the cost says what comes out."""
    first, shape = models[0], models[0].input_shape
    tensors = {
        member_prefix(i) + name: holder.value
        for i, model in enumerate(models)
        for name, holder in holders(model.root).items()
    }
    tensors |= prefixed(ENCODER_PREFIX, encoder.weights() if encoder else {})
    tensors |= prefixed(EVIDENCE_PREFIX, evidence or {})
    content = {
        "type": "Content",
        "model": first,
        "seeds": [model.backend.rng_seed for model in models],
        "dtype": first.backend.dtype,
        "input_shape": shape,
        "nout": first.root.context.nout,
        "encoder": encoder
        or (NamedEncoder([*shape]) if isinstance(shape, dict) else ArrayEncoder()),
        "target": target or _target_of(first),
    }
    if columns := first.root.context.columns:
        content["columns"] = columns
    if blueprints := first.root.context.blueprints:
        content["blueprints"] = blueprints
    content = to_config(content)
    for config in users_types(content["model"]):
        config["type"] = PureWindowsPath(config["type"]).name  # It takes both kinds of slash.
    tensor_file.save(path, "model", tensors, content)


def check_reopens(model: Any) -> None:
    """Refuses a layer whose `__init__` could not make it again from what a model file holds."""
    layers = [built.layer for built in model.root.walk()]
    reader = Reader(map(type, components(layers)))
    for layer in components(model):
        if layer in layers and type(layer) not in BUILTINS.values():
            config = to_config(layer)
            try:
                if to_config(reader.component(config, type(layer), ())) != config:
                    raise NNFrameError("its __init__ changes the settings that it is given.")
            except NNFrameError as error:
                raise layer.built_layer.problem(
                    f"could not be opened once saved: {error} Make it a dataclass, with a field "
                    "for each setting."
                ) from None


def member_prefix(member: int) -> str:
    return f"members.{member}." if member else ""


def users_types(config: Any) -> Iterator[dict[str, Any]]:
    """The configs, at any depth, of components that are not built in."""
    if isinstance(config, dict):
        if isinstance(config.get("type"), str) and ":" in config["type"]:
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from users_types(item)


def _target_of(model: Any) -> Target:
    parts = {name: _meaning(head) for name, head in model.heads().items()}
    return parts.get("") or NamedTargets(parts, model.output_shape)


def _meaning(head: Head) -> Target:
    task, width = head.cost and head.cost.task, (1, *head.layers.output_shape)[-1]
    if task == "classification" or (task, width) == ("binary", 1):
        return Classes(list(range(max(width, 2))))
    return Flags(width) if task == "binary" else Values([str(i) for i in range(width)])
