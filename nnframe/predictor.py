"""A trained model with its preprocessing and labels, and the file that holds it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.threads import fork_safe_lock
from nnframe.component import Component, Count, Natural, internal
from nnframe.component.reader import Reader
from nnframe.datasets.encoders import Encoder
from nnframe.datasets.targets import Classes, Flags, Target
from nnframe.errors import Key, NNFrameError
from nnframe.layers.site import Site
from nnframe.model import MLP
from nnframe.model.state import get_weights, prefixed, set_weights, under
from nnframe.storage.run_directory import RunDirectory

__all__ = ["Predictor", "load"]


class Predictor:
    """Answers for new rows: a path, an array or a data frame. Threads may share one.

    `models` holds the MLP, or an ensemble's members, whose outputs are averaged.
    """

    def __init__(self, models: list[MLP], encoder: Encoder, target: Target) -> None:
        self.models, self.encoder, self.target = models, encoder, target
        self._lock = fork_safe_lock()  # A model computes in buffers of its own.

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.models, self.encoder, self.target)

    @property
    def labels(self) -> list[Any] | None:
        """The classes, in the order of `predict_proba`'s columns; None for values."""
        return list(self.target.labels) if isinstance(self.target, Classes) else None

    def predict(self, rows: Any) -> np.ndarray:
        """Labels or values, as the training data spelled them."""
        return self.target.decode(self._all_outputs(rows))

    def predict_proba(self, rows: Any) -> np.ndarray:
        """The probability of each class."""
        if not isinstance(self.target, Classes | Flags):
            raise NNFrameError("This model predicts values, not classes. Use predict().")
        return self.target.probabilities(self._all_outputs(rows))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `nnframe.load` needs."""
        from nnframe.storage import tensor_file

        first = self.models[0]
        tensors: dict[str, np.ndarray] = {}
        for i, model in enumerate(self.models):
            tensors |= prefixed(self._prefix(i), get_weights(model, master=False))
        content = Content(
            first,
            [model.backend.rng_seed for model in self.models],
            first.backend.dtype,
            first.input_shape,
            first._root._site.nout,
            self.encoder,
            self.target,
        ).get_config()
        for config in _own_types(content["model"]):
            config["type"] = PureWindowsPath(config["type"]).name  # Takes both kinds of slash.
        tensor_file.save(Path(path), "model", tensors, content)

    def _prefix(self, member: int) -> str:
        return f"members.{member}." if member else ""

    @internal
    def raw_outputs(self, x: np.ndarray) -> np.ndarray:
        with self._lock:
            if len(self.models) == 1:
                return self.models[0].predict(x)
            dtype = self.models[0].backend._work_dtype
            return np.mean([model.predict(x) for model in self.models], axis=0, dtype=dtype)

    def _all_outputs(self, rows: Any) -> np.ndarray:
        chunks = self.encoder.chunks(rows, self.target)
        return np.concatenate([self.raw_outputs(chunk.x) for chunk in chunks])


@dataclass
class Content(Component, builtin=True):
    """What a model file says besides its tensors."""

    model: MLP
    seeds: list[Natural]  # One for each member.
    dtype: str
    input_shape: tuple[Count, ...]
    nout: Count | None
    encoder: Encoder
    target: Target


class SafeReader(Reader):
    """Imports nothing, whatever the file says."""

    def user_class(self, source: str, name: str, key: Key) -> type:
        if name not in self.classes:
            raise NNFrameError(f"the class {name} was not handed in.")
        return self.classes[name]


def load(path: str | os.PathLike[str], classes: Iterable[type] = ()) -> Predictor:
    """Opens a model file, a run's model or a sweep's winner.

    It runs no code: hand in your own `classes`.
    """
    from nnframe.storage import tensor_file

    path = RunDirectory(Path(path)).model_file() if Path(path).is_dir() else Path(path)
    tensors, config = tensor_file.load(path, "model")
    reader = SafeReader(classes)
    try:
        needed = {own["type"] for own in _own_types(config.get("model"))}
        if missing := sorted(name for name in needed if name.split(":")[-1] not in reader.classes):
            raise NNFrameError(
                f"it uses classes of its own, and a model file never runs code. Hand them in with "
                f"load(path, classes=[{', '.join(name.split(':')[-1] for name in missing)}]), or "
                + " ".join(f"--class {name}" for name in missing)
            )
        return _assemble(config, reader, tensors)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise NNFrameError(f"{path} cannot be opened: {error}") from error


def _assemble(config: Any, reader: Reader, tensors: dict[str, np.ndarray]) -> Predictor:
    content = reader.component(config, Content, ())
    predictor = Predictor([], content.encoder, content.target)
    if not 0 < len(content.seeds) <= max(len(tensors), 1):
        raise NNFrameError(f"it declares {len(content.seeds)} members.")
    for i, seed in enumerate(content.seeds):
        own = under(predictor._prefix(i), tensors)
        own = {name: tensor for name, tensor in own.items() if not name.startswith("members.")}
        backend = CPU.from_config({"rng_seed": seed, "dtype": content.dtype})
        model = reader.component(config["model"], MLP, ("model",))
        model._build(
            Site(backend, content.nout, sum(t.size for t in own.values())), content.input_shape
        )
        model._check_batch_fits(1)
        if not content.target.suits(model.output_shape[-1]):
            raise NNFrameError("its outputs do not match its target.")
        set_weights(model, own)
        predictor.models.append(model)
    return predictor


def _own_types(config: Any) -> Iterator[dict[str, Any]]:
    """The configs, at any depth, of components that are not built in."""
    if isinstance(config, dict):
        if isinstance(config.get("type"), str) and ":" in config["type"]:
            yield config
        config = list(config.values())
    for item in config if isinstance(config, list) else ():
        yield from _own_types(item)
