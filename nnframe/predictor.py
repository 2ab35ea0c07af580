"""A trained model with its preprocessing and labels, and opening the file that holds it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnframe.backends import CPU
from nnframe.backends.memory import check_fits, structured
from nnframe.component import Component, Count, Natural, internal
from nnframe.component.convert import Reader
from nnframe.datasets.encoders import ArrayEncoder, Chunk, Encoder
from nnframe.datasets.targets import Classes, Flags, MultiLabel, Target, Tokens, with_positive
from nnframe.errors import Key, NNFrameError, SettingError
from nnframe.explanations import Explainer
from nnframe.generation import Sampling, continue_text
from nnframe.intervals import Intervals, bounds_of, check_level, value_targets
from nnframe.layers.built import BuildContext
from nnframe.model import MLP
from nnframe.model.base import Model
from nnframe.model.file import (
    ENCODER_PREFIX,
    EVIDENCE_PREFIX,
    member_prefix,
    save_models,
    users_types,
)
from nnframe.model.state import Tensors, prefixed, under
from nnframe.pretrained.layer import Pretrained, pretrained_within
from nnframe.pretrained.source import Blueprint
from nnframe.storage import tensor_file
from nnframe.storage.predictions import (
    effect_columns,
    interval_columns,
    prediction_columns,
    with_ids,
)
from nnframe.storage.run_directory import RunDirectory
from nnframe.storage.table_writers import Columns
from nnframe.tokenizer import Tokenizer

__all__ = ["Predictor", "load"]

# The fields that only training reads.
FOR_TRAINING = ("cost", "learning_rule", "constraints", "initializer")


class Predictor:
    """Answers for new rows: a path, an array or a data frame. Threads may share one.

    `models` holds the model, or an ensemble's members, whose outputs are averaged. A `Graph`
    whose inputs or targets have names takes or gives a dict.

    `background` holds the encoded training rows that `explain` compares with. A saved file holds
    them too, unless it is set to None.
    """

    def __init__(self, models: list[Model], encoder: Encoder, target: Target) -> None:
        self.models, self.encoder, self.target = models, encoder, target
        self.intervals: list[Intervals] = []
        self.background: np.ndarray | None = None

    @classmethod
    def from_pretrained(
        cls, model: str, revision: str | None = None, backend: CPU | None = None
    ) -> Self:
        """A published language model, by its Hugging Face name or its folder, to `generate`."""
        layer = Pretrained(model, revision, dropout=0.0)
        if not layer.gives_logits():
            raise NNFrameError(f"{model} does not predict the next token. Name a language model.")
        target, whole = Tokens(layer.tokenizer()), MLP([layer])
        try:
            whole.initialize(backend, 1)
        except SettingError as error:
            raise NNFrameError(error.problem.removeprefix("Pretrained ")) from error
        return cls([whole], ArrayEncoder(), target)

    @property
    def labels(self) -> list[Any] | None:
        """The classes, in the order of `predict_proba`'s columns; None for values."""
        return list(self.target.labels) if isinstance(self.target, Classes) else None

    @property
    def positive(self) -> Any:
        """The class that F1 and `threshold` speak of, or None. Named targets give a dict."""
        parts = with_positive(self.target).items()
        return _unnamed({name: part.labels[part.positive or 0] for name, part in parts})

    @property
    def threshold(self) -> Any:
        """The probability from which `positive` is predicted; None if the likeliest class is."""
        return _unnamed({name: part.threshold for name, part in with_positive(self.target).items()})

    def predict(self, rows: Any) -> Any:
        """Labels or values, as the training data spelled them."""
        return self.target.decode(self.all_outputs(rows))

    def predict_proba(self, rows: Any) -> Any:
        """The probability of each class; for multi-label targets, of each one's positive class."""
        parts = self.target.named_parts().items()
        classes = {name: part for name, part in parts if isinstance(part, Classes | Flags | Tokens)}
        if not classes:
            raise NNFrameError("This model predicts values, not classes. Use predict().")
        outputs = self.target.split(self.all_outputs(rows))
        if isinstance(self.target, MultiLabel):
            chances = [part.chances(outputs[n]) for n, part in with_positive(self.target).items()]
            return np.stack(chances, axis=1)
        return _unnamed({name: part.probabilities(outputs[name]) for name, part in classes.items()})

    def predict_interval(self, rows: Any, level: float = 0.9) -> Any:
        """Bounds that hold the true value for this share of rows like the held-out ones.

        The shape is (rows, 2), or (rows, targets, 2) for several targets.
        """
        check_level(self.intervals, self.target, level)
        each = [
            bounds_of(self.intervals, self.target, x, self.raw_outputs(x), level)
            for x, *_ in self.encoder.chunks(rows, self.target)
        ]
        return _unnamed({name: np.concatenate([own[name] for own in each]) for name in each[0]})

    def explain(self, rows: Any) -> tuple[Any, dict[str, Any]]:
        """Returns `(baseline, effects)`: an array, and the Shapley values of each used column.

        They add up to the prediction, or to the probability of the positive class if there is one,
        or else of the predicted class. Several targets give a last axis or a dict, as in `predict`.
        """
        explainer = self.explainer()
        each = [explainer.terms(x) for x, *_ in self.encoder.chunks(rows, self.target)]
        terms = {name: np.concatenate([own[name] for own in each], axis=1) for name in each[0]}
        if isinstance(self.target, MultiLabel):
            terms = {"": np.stack(list(terms.values()), axis=-1)}
        baseline, *effects = (
            _unnamed(dict(zip(terms, term, strict=True)))
            for term in zip(*terms.values(), strict=True)
        )
        return baseline, dict(zip(explainer.columns, effects, strict=True))

    def generate(
        self,
        prompt: str = "",
        length: int = 200,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stream: bool = False,
    ) -> Any:
        """The prompt and its continuation, from a model of the next token.

        Args:
            length: The most tokens to add. A token that ends a text stops it sooner.
            temperature: Divides the logits. With 0, each token is the likeliest.
            top_k: Draws from this many of the likeliest tokens.
            top_p: Draws from the fewest likeliest tokens whose chances add up to this.
            seed: The same seed gives the same text.
            stream: Whether to return an iterator instead, which gives pieces as they are made.
        """
        sampling = Sampling(length, temperature, top_k, top_p, seed)
        pieces = continue_text(self.models, self._tokenizer(), prompt, sampling)
        return pieces if stream else "".join(pieces)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `nnframe.load` needs."""
        evidence = {} if self.background is None else {"background": self.background}
        for i, intervals in enumerate(self.intervals):
            evidence |= prefixed(f"intervals.{i}.", vars(intervals))
        save_models(Path(path), self.models, self.encoder, self.target, evidence)

    @internal
    def explainer(self) -> Explainer:
        return Explainer(self.encoder, self.target, self.background, self.raw_outputs)

    @internal
    def column_maker(
        self, level: float | None = None, explain: bool = False
    ) -> Callable[[Chunk, np.ndarray], Columns]:
        """Makes the function from a chunk and its outputs to the columns of `nnframe predict`."""
        target = self.target
        if level is not None:
            check_level(self.intervals, target, level)
        explainer = self.explainer() if explain else None

        def columns_of(chunk: Chunk, outputs: np.ndarray) -> Columns:
            columns = prediction_columns(target, outputs)
            if level is not None:
                bounds = bounds_of(self.intervals, target, chunk.x, outputs, level)
                columns += interval_columns(target, bounds)
            if explainer:
                columns += effect_columns(target, explainer.columns, explainer.terms(chunk.x))
            if chunk.skipped is not None:
                columns.append(("bad_cells", chunk.skipped))
            return with_ids(chunk.ids, columns)

        return columns_of

    @internal
    def raw_outputs(self, x: np.ndarray) -> np.ndarray:
        if len(self.models) == 1:
            return self.models[0].infer(x)[0]
        dtype = self.models[0].root.context.device.work_dtype
        each = np.array([model.infer(x)[0] for model in self.models])

        def mean(own: np.ndarray) -> np.ndarray:  # np.mean would take a tenth of one row's time.
            return np.add.reduce(own, 0, dtype) / len(own)

        names = each.dtype.names
        return structured({name: mean(each[name]) for name in names}) if names else mean(each)

    def _tokenizer(self) -> Tokenizer:
        if isinstance(self.target, Tokens):
            return self.target.tokenizer
        root = self.models[0].root
        for layer in pretrained_within(root):
            if layer.gives_logits() and layer.output_shape == root.output_shape:
                return layer.tokenizer()
        raise NNFrameError(
            "This model does not predict the next token, so it cannot generate text. Train one on "
            "a Text dataset, or name a pretrained language model."
        )

    @internal
    def all_outputs(self, rows: Any) -> np.ndarray:
        chunks = self.encoder.chunks(rows, self.target)
        return np.concatenate([self.raw_outputs(chunk.x) for chunk in chunks])


def _unnamed(by_output: dict[str, Any]) -> Any:
    """An answer for each output, as the user gets it: in a dict only if the outputs have names."""
    return by_output.get("", by_output or None)


@dataclass
class Content(Component, builtin=True):
    """What a model file says besides its tensors."""

    model: dict  # It is read once for each member.
    seeds: list[Natural]
    dtype: str
    input_shape: tuple[Count, ...] | dict[str, tuple[Count, ...]]
    nout: Count | dict[str, Count] | None
    encoder: Encoder
    target: Target
    columns: dict[str, tuple[Natural, Natural]] | None = None
    blueprints: dict[str, Blueprint] = field(default_factory=dict)


class SafeReader(Reader):
    """Imports nothing, whatever the file says."""

    def user_class(self, source: str, name: str, key: Key) -> type:
        if name not in self.classes:
            raise NNFrameError(f"the class {name} was not handed in.")
        return self.classes[name]


class ModelFile:
    """A model file's tensors and content, before any model is built from them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = RunDirectory(Path(path)).model_file() if Path(path).is_dir() else Path(path)
        self.tensors, self.config = tensor_file.load(self.path, "model")

    def read_content(self) -> Content:
        content = SafeReader().component(self.config, Content, ())
        if not 0 < len(content.seeds) <= max(len(self.tensors), 1):
            raise NNFrameError(f"it declares {len(content.seeds)} members.")
        content.encoder.restore(under(ENCODER_PREFIX, self.tensors))
        return content

    def weights(self, member: int) -> Tensors:
        own = under(member_prefix(member), self.tensors)
        others = "members.", ENCODER_PREFIX, EVIDENCE_PREFIX
        return {name: tensor for name, tensor in own.items() if not name.startswith(others)}


def load(path: str | os.PathLike[str], classes: Iterable[type] = ()) -> Predictor:
    """Opens a model file, a run's model or a sweep's winner.

    It runs no code, so hand in the `classes` of your own layers. A cost, rule, schedule, constraint
    or initializer of your own that you leave out is replaced by the default.
    """
    file = ModelFile(path)
    try:
        return _assemble(file, SafeReader(classes))
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise NNFrameError(f"{file.path} cannot be opened: {error}") from error


def _assemble(file: ModelFile, reader: Reader) -> Predictor:
    content = file.read_content()
    config = _without_training_classes(content.model, reader)
    if missing := _missing(config, reader):
        raise NNFrameError(
            f"it uses classes of its own, and a model file never runs code. Hand them in with "
            f"load(path, classes=[{', '.join(name.split(':')[-1] for name in missing)}]), or "
            + " ".join(f"--class {name}" for name in missing)
        )
    models = []
    for i, seed in enumerate(content.seeds):
        weights, model = file.weights(i), reader.component(config, Model, ("model",))
        backend = CPU.from_config({"rng_seed": seed, "dtype": content.dtype})
        budget = sum(tensor.size for tensor in weights.values())
        context = BuildContext(backend, content.nout, budget=budget, columns=content.columns)
        context.blueprints = content.blueprints
        model.build(context, content.input_shape)
        check_fits(16 * model.row_values, "One row's activations", "Is the file damaged?")
        shapes = [(1, *head.layers.output_shape) for head in model.heads().values()]
        parts = list(content.target.named_parts().values())
        if isinstance(content.target, MultiLabel):
            parts = [Flags(len(parts))]
        if len(parts) != len(shapes) or not all(map(_suits, parts, shapes)):
            raise NNFrameError("its outputs do not match its target.")
        if unfit := model.load_state_dict(weights, strict=False):
            raise NNFrameError(f"its tensors do not match its layers at {unfit[0]}.")
        models.append(model)
    predictor = Predictor(models, content.encoder, content.target)
    evidence = under(EVIDENCE_PREFIX, file.tensors)
    predictor.background = evidence.get("background")
    for i in range(len(value_targets(content.target)) if under("intervals.", evidence) else 0):
        predictor.intervals.append(Intervals(**under(f"intervals.{i}.", evidence)))
    return predictor


def _suits(target: Target, shape: tuple[int, ...]) -> bool:
    return target.suits(shape[-1])


def _missing(config: Any, reader: Reader) -> list[str]:
    needed = {own["type"] for own in users_types(config)}
    return sorted(name for name in needed if name.split(":")[-1] not in reader.classes)


def _without_training_classes(config: Any, reader: Reader) -> Any:
    if isinstance(config, list):
        return [_without_training_classes(item, reader) for item in config]
    if not isinstance(config, dict):
        return config
    if "type" not in config:  # Its keys are the user's own names.
        return {key: _without_training_classes(value, reader) for key, value in config.items()}
    if config["type"] == "Graph":
        costs = config["costs"].items()
        config = config | {"costs": {n: None if _missing(c, reader) else c for n, c in costs}}
    return {
        key: _without_training_classes(value, reader)
        for key, value in config.items()
        if not (key.endswith(FOR_TRAINING) and _missing(value, reader))
    }
