"""The training step. Ensembles, checkpoints and callbacks all stand around `Member.step`."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnframe.backends.cpu import random_stream
from nnframe.backends.memory import first_not_finite
from nnframe.component import field_types
from nnframe.costs import is_handwritten
from nnframe.datasets.data import Batches, Data
from nnframe.datasets.splits import Fold
from nnframe.errors import ExperimentFailed
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.training.augmenting import Augmenter
from nnframe.experiments.training.averaging import WeightAverage
from nnframe.experiments.training.batching import Batcher
from nnframe.experiments.training.step_tape import StepTape, fits_on_tape
from nnframe.layers.built import PARAMETER_OPTIONS, BuiltLayer, Update
from nnframe.model.base import Model
from nnframe.model.passes import Pass
from nnframe.model.replay import Replay, ReplayAround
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
        self.tape: StepTape | None = None
        self.watched = False  # Whether a user's callback must see each step.
        self.epoch = self.steps_taken = 0  # The steps are those of this epoch.
        self.cost_sum = 0.0  # It sums over the rows of those steps.
        self.added_sums: dict[str, float] = {}  # These are its parts that came from `add_cost`.

    def step(self, update: Callable[[], bool] | None = None) -> None:
        """Takes one step. A tape that records it has an `update` of its own."""
        rows = self.next_rows(1)
        batch = (
            self.transformed(rows) if self.augmenter else self.batcher.take(*self.ranks.share(rows))
        )
        cost = self.gradients(*batch)  # This is `forward_and_backward`, or a replay of it.
        cost = self.ranks.combine(self.passes, self.trainable, cost)
        if not math.isfinite(cost):
            raise self.diverged(rows)
        if not (update or self.update.step)():
            raise no_gradients(self.trainable)
        self.count_steps([cost], len(rows))

    def advance(self, most: int) -> None:
        """Takes one step or, from a tape, up to `most`."""
        most = min(most, len(self.order) // self.batch_size - self.steps_taken)
        if self.average:
            most = min(most, self.average.due(self.steps_taken))
        if self.tape and most and self.passes.context.replayable:
            self.tape.advance(most)
        else:
            self.step()

    def next_rows(self, steps: int) -> np.ndarray:
        start = self.steps_taken * self.batch_size
        return self.order[start : start + steps * self.batch_size]

    def count_steps(self, costs: list[float], rows: int) -> None:
        """Notes steps that have been taken, each on this many rows."""
        self.steps_taken += len(costs)
        if self.average and costs:
            self.average.update(self.epoch, self.steps_taken)
        for cost in costs:
            self.cost_sum += cost * rows
        for name, part in self.passes.added_costs.items():
            self.added_sums[name] = self.added_sums.get(name, 0.0) + part * rows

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
        self.update = Update(root, self.trainable)
        self.gradients: Callable[..., float] = self.forward_and_backward
        self.tape = self.passes.context.hook = None
        if model.backend.kernels_used == "native":
            costs = [head.cost for head in self.heads.values() if head.cost]
            if any(built.handwritten for built in root.walk()) or any(map(is_handwritten, costs)):
                self.passes.context.hook = ReplayAround(self.passes)
            elif fits_on_tape(self):
                self.tape = StepTape(self)
            else:
                self.gradients = Replay(self.forward_and_backward, self.passes, root.parameters)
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
            raise self.diverged(rows[place[0] :][: self.batch_size], batcher)
        return outputs, added

    def diverged(self, rows: np.ndarray, batcher: Batcher | None = None) -> Diverged:
        """Runs the batch again, to find the first layer whose outputs are not finite."""
        x = (batcher or self.batcher).take(rows, 1)[0]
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
