"""What every model does: build its layers, run them, find gradients, and take steps."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import Shape, split_outputs, structured
from nnframe.component import Component, field_types, internal
from nnframe.component.convert import components
from nnframe.costs import Cost, OpCost
from nnframe.errors import NNFrameError, brief, warn
from nnframe.layers.base import Layer, Sequential, build_layer, copy_of, with_copies
from nnframe.layers.built import BuildContext, BuiltLayer, Update, differs_in_length
from nnframe.layers.containers import check_shared_names
from nnframe.layers.nodes import Node
from nnframe.model.heads import Heads, check_all_targets, has_cost
from nnframe.model.passes import Pass, PassPool
from nnframe.model.state import Tensors, holders, rules_of, weights_of
from nnframe.parameter import Parameter, check_parameters, pack, set_gradients
from nnframe.rules import LearningRule, Schedule
from nnframe.rules.updater import no_gradients
from nnframe.text import some, table

PREDICT_VALUES = 2**20  # `predict` takes as many rows at once as give this many activations.
PREDICT_ROWS = 1024
SHARING_ROWS = 8  # If the weights outweigh a row's activations, this many rows share their reading.


class Model(Component, abstract=True):
    """The base of `MLP` and `Graph`. To all other code, a model is one root layer and its heads."""

    if TYPE_CHECKING:
        learning_rule: LearningRule
        input_shape: Any
        output_shape: Any

    default_type = "MLP"
    initialized = False

    def initialize(self, backend: CPU | None, input_shape: Any, nout: Any = None) -> None:
        """Builds the layers for samples of this shape. `nout` is for a Dense that has none.

        A second call starts afresh, with new weights and the rules reset.
        """
        self.build(BuildContext(backend or CPU(), nout), input_shape)
        warn_of_useless_settings(self)

    def parameters(self) -> list[Parameter]:
        """Every layer's parameters, first to last."""
        return list(self.root.parameters)

    def fprop(self, x: Any, train: bool = False) -> Any:
        """Returns the outputs for a batch. After one with `train=True`, `bprop` may follow."""
        x, passes = self.checked_inputs(x), self._passes
        passes.drop_pending()
        if not train:
            return self._returned(self._infer(x)[0])
        run, outputs = passes.forward(x.copy(), self.root.trainable())
        return self._returned(self._own_copy(outputs, run))

    def bprop(
        self, targets: ArrayLike | None = None, *, weights: Any = None, grad_loss: Any = None
    ) -> float:
        """Sets the parameters' gradients for the last `fprop`, and returns the cost."""
        wanted = self.root.trainable()
        if self._passes.pending is None:
            raise NNFrameError("bprop must follow its own fprop(x, train=True). Call that first.")
        run, outputs = self._passes.pending
        loss_inputs = self._loss_inputs(run, outputs, targets, weights, grad_loss)
        run.context.wanted = set(wanted)
        cost, dy = run.cost(self.heads(), outputs, *loss_inputs)
        run.backward(dy)
        self._passes.drop_pending()
        return cost

    def update(self) -> None:
        """Steps each distinct rule once, over all of its parameters."""
        self._step(self.root.trainable())

    def minimize(
        self,
        x: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        var_list: Iterable[Parameter] | None = None,
        weights: Any = None,
        grad_loss: Any = None,
    ) -> float:
        """`fprop`, `bprop` and `update`. Returns the cost before the step.

        Args:
            var_list: The parameters to move. By default, all that are trainable.
            weights: One for each row: the cost is then a weighted mean.
            grad_loss: A factor for the cost or for each row; without a cost, for each output.
        """
        wanted = self._wanted(var_list)
        with self.root.context.device.running():
            cost = self._gradients(x, (targets, weights, grad_loss), wanted, True, False)[0]
            self._step(wanted)
        return cost

    def compute_gradients(
        self,
        x: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        var_list: Iterable[Parameter] | None = None,
        weights: Any = None,
        grad_loss: Any = None,
        train: bool = True,
    ) -> list[tuple[Any, Parameter]]:
        """Returns (gradient or None, parameter) pairs for `apply_gradients`; sets `input_grad`.

        With `train=False` there is no dropout, and no running state moves.
        """
        wanted = self._wanted(var_list)
        with self.root.context.device.running():
            dx = self._gradients(x, (targets, weights, grad_loss), wanted, train, True)[1]
        self.input_grad: Any = dx
        return [(copy.deepcopy(p.grad), p) for p in wanted]

    def apply_gradients(self, pairs: Iterable[tuple[Any, Parameter]]) -> None:
        """Takes one step as `update` would, given (gradient, parameter) pairs."""
        pairs = list(pairs)
        wanted = self._wanted(p for _, p in pairs)
        if foreign := [p.name for p in wanted if p not in self.root.parameters]:
            raise NNFrameError(f"{some(foreign)}: not this model's. Use the model that owns it.")
        others = set(self.root.parameters) - {p for _, p in pairs}
        set_gradients([*pairs, *((None, p) for p in others)])
        self._step(wanted)

    def predict(self, x: Any) -> Any:
        """The raw outputs for any number of rows. Threads may share a model."""
        return self._returned(self.infer(x)[0])

    def state_dict(self) -> Tensors:
        """Copies of the parameters and the running state, by names such as `layers.0.weights`."""
        return {name: array.copy() for name, array in weights_of(self.root).items()}

    def load_state_dict(self, weights: Mapping[str, ArrayLike], strict: bool = True) -> list[str]:
        """Takes what `state_dict` gave. Unless `strict`, it returns the names that did not fit."""
        own, unfit = holders(self.root), {}
        for name in {**own, **weights}:
            if name not in own or name not in weights:
                unfit[name] = "is missing" if name in own else "is not in the model"
            elif (shape := np.shape(weights[name])) != own[name].value.shape:
                unfit[name] = f"has shape {shape}, but the model's has {own[name].value.shape}"
            elif np.asarray(weights[name]).dtype.kind not in "biuf":
                unfit[name] = "does not hold numbers"
        if unfit and strict:
            problems = some([f"{name} {why}" for name, why in unfit.items()])
            raise NNFrameError(f"{problems}. With strict=False, those that fit are loaded.")
        for name in own.keys() - unfit.keys():
            own[name].value = weights[name]
        return list(unfit)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file. `nnframe.load(path).models[0]` gives the model back."""
        from nnframe.model.file import save_models

        save_models(Path(path), [self])

    def summary(self) -> str:
        """A table of the layers, with their output shapes and numbers of parameters."""
        rows = [(label, str(shape), f"{size:,}") for label, shape, size in outline(self.root)]
        total = f"{sum(p.size for p in self.parameters()):,}"
        return table([("layer", "output", "parameters"), *rows, ("total", "", total)], right=[2])

    @property
    @internal
    def root(self) -> BuiltLayer:
        """The built layer that holds all others. It has the model's rule."""
        self._check_built()
        vars(self._root.layer)["learning_rule"] = self.learning_rule
        return self._root

    @internal
    def heads(self) -> Heads:
        raise NotImplementedError

    @internal
    def named_costs(self) -> dict[str, Cost | None]:
        """Each head's cost. These are known before the model is built."""
        raise NotImplementedError

    @internal
    def set_cost(self, name: str, cost: Cost) -> None:
        raise NotImplementedError

    @internal
    def build(self, context: BuildContext, input_shape: Any) -> None:
        for part in components(self):
            ours = self.owning_model and part.owning_model in (None, self.owning_model)
            if ours and isinstance(part, LearningRule):
                part.reset()
        self.initialized, self.input_grad = False, None
        self.backend: CPU = context.backend
        context.owner = self.owning_model = self.owning_model or object()
        _claim_parts(self)
        layer, path = self._root_layer(context, input_shape)
        shape = () if isinstance(self.input_shape, dict) else self.input_shape
        self._root = root = build_layer(layer, context, path, shape)
        check_shared_names(root)
        pack(root.parameters, context.device.dtype, context.device.ops)
        self.output_shape, self._passes = root.output_shape, PassPool(root)
        self.row_values = sum(math.prod(built.output_shape) for built in root.walk())
        weights = sum(parameter.size for parameter in root.parameters)
        least = min(SHARING_ROWS * weights // self.row_values, SHARING_ROWS)
        self.predict_rows = min(max(PREDICT_VALUES // self.row_values + 1, least), PREDICT_ROWS)
        self.initialized, self._built_layers = True, self._listed_layers()

    @internal
    def infer(self, x: Any) -> tuple[np.ndarray, Any]:
        """The root layer's outputs for any number of rows, and what `add_cost` added for each."""
        self._check_built()
        x = self.checked_inputs(x) if isinstance(x, Mapping) else np.atleast_1d(x)
        rows = self.predict_rows
        if x.shape[1:] != self.input_shape:
            rows = min(math.ceil(rows / self._growth(x)), PREDICT_ROWS)
        if len(x) <= rows:
            return self._infer(self.checked_inputs(x))
        outputs, added = None, np.empty(len(x))
        with self.root.context.device.running():
            for start in range(0, len(x), rows):
                part = slice(start, start + rows)
                own, added[part] = self._infer(self.checked_inputs(x[part]))
                if outputs is None:
                    dtype = own.dtype if own.dtype.names else self.backend.dtype
                    outputs = np.empty((len(x), *own.shape[1:]), dtype)
                outputs[part] = own
        assert outputs is not None
        return outputs, added

    @internal
    def checked_inputs(self, x: Any) -> np.ndarray:
        """A batch as the layers take it. Integers may be ids, and so stay integers."""
        self._check_built()
        self._check_samples(x := np.asarray(x), self.input_shape, "The model")
        dtype = None if x.dtype.kind in "iu" else self._root.context.device.work_dtype
        x = np.ascontiguousarray(x, dtype)
        return x if x.flags.aligned else x.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = super().__deepcopy__(memo)
        duplicate.initialized = self.initialized and duplicate.owning_model is not None
        return duplicate

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "learning_rule" and self.initialized:
            _claim_parts(self)

    def _check_built(self) -> None:
        if not self.initialized:
            raise NNFrameError("The model is not built yet. Call initialize(CPU(), input_shape).")
        if self._listed_layers() != self._built_layers:
            raise NNFrameError(
                "The model's layers were replaced after it was built. Call initialize again. To "
                "keep weights, take state_dict() first, and load it with strict=False."
            )

    def _listed_layers(self) -> list[Layer]:
        raise NotImplementedError

    def _check_samples(self, x: np.ndarray, shape: Shape, who: str) -> None:
        fits = x.shape[1:] == shape or differs_in_length(
            x.shape[1:], shape, x.dtype.kind in "iu" and self._root.takes_ids
        )
        if not (fits and x.ndim and x.dtype.kind in "biuf"):
            wanted = ", ".join(map(str, ["rows", *shape]))
            raise NNFrameError(
                f"{who} takes numbers of shape ({wanted}), got {x.dtype} of shape {x.shape}."
            )

    def _growth(self, x: np.ndarray) -> float:
        """How many times as long the samples are as those it was built for."""
        shapes = self.input_shape if isinstance(self.input_shape, dict) else {"": self.input_shape}
        given = {name: x[name] for name in x.dtype.names or ()} or dict.fromkeys(shapes, x)
        ratios = [
            math.prod(given[name].shape[1:]) / max(math.prod(shape), 1)
            for name, shape in shapes.items()
            if name in given
        ]
        return max(ratios, default=1) or 1

    def _root_layer(self, context: BuildContext, input_shape: Any) -> tuple[Layer, str]:
        """Sets `input_shape`. Returns the layer that holds all others, and its path."""
        raise NotImplementedError

    def _infer(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        passes = self._passes
        if not passes.handwritten:
            run = passes.take()
            outputs = self._own_copy(run.infer(x), run)
            passes.append(run)
            return outputs, 0.0
        with passes.lock:
            passes.drop_pending()  # Such a layer is about to forget its last call.
            run = passes.take()
            outputs = self._own_copy(run.forward(x, False), run)
            added = sum(cost.values for cost in run.context.added)
            passes.append(run)
        return outputs, added

    def _own_copy(self, outputs: np.ndarray, run: Pass) -> np.ndarray:
        outputs = outputs.astype(self.backend.dtype if outputs.dtype.kind == "f" else outputs.dtype)
        if len(shapes := run.context.output_shapes) > 1 and shapes != self.output_shape:
            return structured(split_outputs(outputs, shapes))
        return outputs

    def _returned(self, outputs: np.ndarray) -> Any:
        """The outputs in the form that the user gets."""
        return outputs

    def _wanted(self, var_list: Iterable[Parameter] | None) -> list[Parameter]:
        trainable = self.root.trainable()
        if var_list is None:
            return trainable
        frozen = set(self.root.parameters) - set(trainable)
        return [p for p in check_parameters(var_list) if p not in frozen]

    def _gradients(
        self, x: ArrayLike, loss: tuple, wanted: list[Parameter], train: bool, input_grad: bool
    ) -> tuple[float, Any]:
        self._passes.drop_pending()
        with self._passes.lock:
            run = self._passes.take()
            outputs = run.forward(self.checked_inputs(x), train, wanted, input_grad)
            cost, dy = run.cost(self.heads(), outputs, *self._loss_inputs(run, outputs, *loss))
            dx = copy.deepcopy(run.backward(dy))
            self._passes.append(run)
        return cost, dx

    def _step(self, wanted: list[Parameter]) -> None:
        if not Update(self.root, wanted).step():
            raise no_gradients(wanted)

    def _loss_inputs(
        self, run: Pass, outputs: np.ndarray, targets: Any, weights: Any, grad_loss: Any
    ) -> tuple[Any, np.ndarray]:
        """What `Pass.cost` takes: the targets, and each row's weight in the cost."""
        dtype, heads, rows = self._root.context.device.work_dtype, self.heads(), len(outputs)
        if not rows:
            raise NNFrameError("The batch has no rows, so it has no cost.")
        shapes = run.context.output_shapes or {"": outputs.shape[1:]}
        targets = check_all_targets(heads, targets, rows, dtype, shapes)
        weights = np.ones(rows) if weights is None else _row_weights(weights, rows)
        shape = (rows,) if has_cost(heads) else outputs.shape
        if np.shape(grad_loss) not in ((), shape):
            raise NNFrameError(
                f"grad_loss must be a number or have shape {shape}, "
                f"got shape {np.shape(grad_loss)}."
            )
        factors = np.broadcast_to(1 if grad_loss is None else grad_loss, shape)
        if not has_cost(heads):
            return np.ascontiguousarray(factors, dtype), weights.astype(dtype)
        return targets, (weights / weights.sum() * factors).astype(dtype)


def outline(root: BuiltLayer) -> list[tuple[str, Shape, int]]:
    """Each layer's label, output shape, and number of parameters of its own."""
    return [
        (built.label, built.output_shape, sum(p.size for p in built.params.values()))
        for built in root.walk()
        if not built.implicit
    ]


def last_activation(built: BuiltLayer) -> tuple[str, str | None]:
    """The label of the last of some layers, and its activation."""
    while isinstance(built.layer, Sequential) and built.children:
        built = list(built.children.values())[-1]
    return built.label, None if built.handwritten else getattr(built.layer, "activation", None)


def warn_of_useless_settings(model: Model) -> None:
    squashing = {"binary": ["sigmoid", "relu", "softplus"], "classification": ["sigmoid"]}
    for layers, cost, _ in model.heads().values():
        label, activation = last_activation(layers)
        if isinstance(cost, OpCost) and activation in squashing.get(cost.task or "", []):
            warn(
                f"{label} ends in {activation}, but {type(cost).__name__} takes logits and turns "
                "them into probabilities itself. Remove the activation, or the predictions are "
                "wrong."
            )
    names = {p.name.rpartition(".")[2] for p in model.parameters()}
    for rule in rules_of(model.root):
        if unknown := set(rule.exclude_from_weight_decay) - names - {"bias", "gain"}:
            warn(
                f"exclude_from_weight_decay has {sorted(unknown)}, which excludes nothing: the "
                f"parameters are called {some(sorted(names), 10)}."
            )


def _claim_parts(model: Model) -> None:
    """Marks the model's layers, nodes, rules and schedules as its own, and copies another's."""

    def parts() -> list[Any]:
        kinds = Layer, Node, LearningRule, Schedule
        return [part for part in components(model) if isinstance(part, kinds)]

    foreign = [part for part in parts() if part.owning_model not in (None, model.owning_model)]
    copies = dict(zip(map(id, foreign), copy_of(foreign), strict=True))
    for part in [part for part in components(model) if id(part) not in copies]:
        fields = {name: getattr(part, name, None) for name in field_types(type(part))}
        if (replaced := with_copies(fields, copies)) is not fields:
            vars(part).update(replaced)
    for part in parts():
        part.owning_model = model.owning_model


def _row_weights(weights: ArrayLike, rows: int) -> np.ndarray:
    weights = np.asarray(weights, float)
    if weights.shape != (rows,) or weights.min() < 0 or not 0 < weights.sum() < math.inf:
        raise NNFrameError(
            f"weights must be {rows} numbers in [0, inf), not all 0, got {brief(weights.tolist())}."
        )
    return weights
