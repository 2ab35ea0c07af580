"""The training step. Ensembles, checkpoints and callbacks all stand around `Member.step`."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnframe.backends.cache import prefetcher
from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import aligned_zeros, first_not_finite
from nnframe.component import field_types
from nnframe.costs import is_handwritten
from nnframe.datasets.data import Batches, Data
from nnframe.datasets.splits import Fold
from nnframe.errors import ExperimentFailed
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.training.augmenting import Augmenter
from nnframe.experiments.training.averaging import WeightAverage
from nnframe.layers.built import PARAMETER_OPTIONS, BuiltLayer, Update
from nnframe.model.base import Model
from nnframe.model.passes import Pass, Tape
from nnframe.model.state import rules_of
from nnframe.rules.base import schedules_of
from nnframe.rules.updater import no_gradients
from nnframe.transforms import Transform


class Diverged(ExperimentFailed):
    pass


class Member:
    """Trains one model on its fold of the rows. An ensemble has several members."""

    def __init__(
        self,
        model: Model,
        data: Data,
        targets: np.ndarray,
        fold: Fold,
        seed: int,
        batch_size: int,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self.model, self.data, self.seed, self.ranks = model, data, seed, current_ranks()
        self.train_rows, self.validation_rows = fold
        self.targets, self.epoch_size = targets, data.epoch_size(self.train_rows)
        self.batch_size = min(batch_size, self.epoch_size)
        self.epoch_steps = math.ceil(self.epoch_size / self.batch_size)
        if (source := data.for_training()) is not data:
            targets = source.y
        self.batcher = Batcher(model, source, targets, data.cost_weights(self.train_rows))
        weighted = self.batcher.weights is not None
        self.transforms = transforms
        self.augmenter = Augmenter(transforms, model, weighted) if transforms else None
        self.passes = Pass(model.root)
        self.average: WeightAverage | None = None
        self.epoch = self.steps_taken = 0  # The steps are those of this epoch.
        self.cost_sum = 0.0  # It sums over the rows of those steps.
        self.added_sums: dict[str, float] = {}  # These are its parts that came from `add_cost`.

    def step(self) -> None:
        start = self.steps_taken * self.batch_size
        rows = self.order[start : start + self.batch_size]
        batch = (
            self.transformed(rows) if self.augmenter else self.batcher.take(*self.ranks.share(rows))
        )
        cost = self.gradients(*batch)  # This is `forward_and_backward`, or a tape of it.
        cost = self.ranks.combine(self.passes, self.trainable, cost)
        if not math.isfinite(cost):
            raise self.diverged(self.batcher.take(rows, 1)[0])
        if not self.update.step():
            raise no_gradients(self.trainable)
        self.steps_taken += 1
        if self.average:
            self.average.update(self.epoch, self.steps_taken)
        self.cost_sum += cost * len(rows)
        for name, part in self.passes.added_costs.items():
            self.added_sums[name] = self.added_sums.get(name, 0.0) + part * len(rows)

    def transformed(self, rows: np.ndarray) -> list[np.ndarray]:
        """Each rank transforms the whole batch, so the result does not depend on their number."""
        assert self.augmenter
        rng = random_stream(self.seed, f"transforms {self.epoch} {self.steps_taken}")
        own, share = self.ranks.share(np.arange(len(rows)))
        return self.augmenter.apply(self.batcher.take(rows, 1), own, share, rng)

    def forward_and_backward(self, x: np.ndarray, targets: np.ndarray, dloss: np.ndarray) -> float:
        outputs = self.passes.forward(x, True, self.trainable)
        cost, dy = self.passes.cost(self.heads, outputs, targets, dloss)
        self.passes.backward(dy)
        return cost

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        self.order = self.data.epoch_order(self.train_rows, self.seed, epoch)
        self.epoch, self.epochs = epoch, epochs
        self.plan_step()

    def plan_step(self) -> None:
        """Chooses what moves, and how. It is called again once `settings` have changed."""
        model, root = self.model, self.model.root
        self.heads, self.trainable = model.heads(), root.trainable()
        self.update, self.gradients = Update(root, self.trainable), self.forward_and_backward
        handwritten = any(built.handwritten for built in root.walk())
        handwritten |= any(head.cost and is_handwritten(head.cost) for head in self.heads.values())
        if model.backend.kernels_used == "native" and not handwritten:
            self.gradients = Tape(self.forward_and_backward, self.passes)
        self.settings = WatchedSettings(model)
        taken = self.epoch * self.epoch_steps + self.steps_taken
        for rule in rules_of(root):
            for schedule in schedules_of(rule).values():
                schedule.begin_run(max(rule.global_step - taken, 0), self.epoch_steps, self.epochs)

    def outputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's outputs for these rows, which the ranks share out, and their added costs."""
        model, own = self.model, np.array_split(rows, self.ranks.size)[self.ranks.rank]
        outputs = np.empty((len(own), *model.root.output_shape), self.batcher.dtype)
        added, size = np.empty(len(own)), model.predict_rows
        for i, x in enumerate(Batches(self.data.inputs, own, size)):
            part = slice(i * size, (i + 1) * size)
            outputs[part], added[part] = model.infer(x)
        if self.ranks.size > 1:
            outputs, added = (np.concatenate(self.ranks.gather(a)) for a in (outputs, added))
        if place := first_not_finite(outputs) or first_not_finite(added):
            batcher = Batcher(model, self.data, self.targets, None)
            raise self.diverged(batcher.take(rows[place[0] :][: self.batch_size], 1)[0])
        return outputs, added

    def diverged(self, x: np.ndarray) -> Diverged:
        """Runs the batch again, to find the first layer whose outputs are not finite."""
        found: list[str] = []

        def watch(built: BuiltLayer, x: np.ndarray, call: Any) -> Any:
            y, backward = call()
            if place := first_not_finite(y):
                found.append(f"{built.label} gave {y[place]}")
            for name, values in run.context.added:
                if place := first_not_finite(values):
                    found.append(f"{built.label} added {values[place]} to the cost {name!r}")
            return y, backward

        for train in True, False:
            (run := Pass(self.model.root, watch)).forward(x, train)
        costs = [type(cost).__name__ for cost in self.model.named_costs().values() if cost]
        found.append(f"the cost ({', '.join(costs)}) overflowed")
        remedy = "No step was taken yet, so check that layer's range, and the scale of its inputs."
        if rates := [r.rule_state.last_rate for r in rules_of(self.model.root) if r.global_step]:
            remedy = f"Lower learning_rate (now {max(rates):g}), or set clip_norm."
        place = f"epoch {self.epoch + 1}, step {min(self.steps_taken + 1, self.epoch_steps)}"
        return Diverged(f"Training diverged at {place}: {found[0]}. {remedy}")


class WatchedSettings:
    """What the plan of a step depends on. A callback may assign these or change them in place."""

    def __init__(self, model: Model) -> None:
        root = model.root
        names: dict[Any, Any] = {model: field_types(type(model))}
        for cost in model.named_costs().values():
            if cost and not is_handwritten(cost):
                names[cost] = field_types(type(cost))
        names |= dict.fromkeys(root.parameters, ("trainable", "learning_rate_factor", "constraint"))
        names |= {built.layer: PARAMETER_OPTIONS for built in root.walk() if built.params}
        names |= dict.fromkeys(rules_of(root), ("exclude_from_weight_decay",))
        pairs = [(owner, name) for owner in names for name in names[owner]]
        self.owners, self.names = zip((root.context, "version"), *pairs, strict=True)
        values = map(getattr, self.owners, self.names)
        self.seen = [copy.copy(v) if isinstance(v, list | dict | np.ndarray) else v for v in values]

    def changed(self) -> bool:
        try:
            return list(map(getattr, self.owners, self.names)) != self.seen
        except ValueError:  # An array has no single answer to ==.
            return True


class Batcher:
    """Gathers rows into arrays that stay in place, as a tape needs them to."""

    def __init__(
        self, model: Model, data: Data, targets: np.ndarray, weights: np.ndarray | None
    ) -> None:
        device = model.root.context.device
        self.data, self.targets, self.weights = data, targets, weights
        self.ops, self.dtype = device.ops, device.work_dtype
        self.x_dtype = data.x.dtype if data.x.dtype.kind in "iuV" and not data.scale else self.dtype
        # The kernels gather from a C-ordered array whose dtype needs no conversion.
        plain = isinstance(data.x, np.ndarray) and data.x.flags.c_contiguous
        self.plain = plain and (data.scale or data.x.dtype == self.x_dtype)
        self.prefetch = prefetcher(data.x)
        self.arrays: dict[tuple[int, float], list[np.ndarray]] = {}

    def take(self, rows: np.ndarray, share: float) -> list[np.ndarray]:
        """The inputs, the targets, and each row's weight in the cost: `share` times its own."""
        if (arrays := self.arrays.get((len(rows), share))) is None:
            arrays = self.arrays[len(rows), share] = [
                aligned_zeros((len(rows), *self.data.x.shape[1:]), self.x_dtype),
                aligned_zeros((len(rows), *self.targets.shape[1:]), self.targets.dtype),
                np.full(len(rows), share, self.dtype),
            ]
        if self.prefetch:
            self.prefetch(rows)
        if not self.plain:
            arrays[0][...] = self.data.inputs(rows)
        elif self.data.scale:
            self.ops.gather_scaled(self.data.x, rows, self.data.scale, arrays[0])
        else:
            self.ops.gather(self.data.x, rows, arrays[0])
        if self.targets.dtype.names or not (self.targets.size and self.targets.flags.c_contiguous):
            arrays[1][...] = self.targets[rows]
        else:
            self.ops.gather(self.targets, rows, arrays[1])
        if self.weights is not None:
            np.multiply(self.weights[rows], share, out=arrays[2])
        return arrays
