"""Random models without a bug, in which gradients are derived and layers form graphs."""

import copy
import dataclasses
import functools

import numpy as np

import nnframe as nn

from . import layers as own
from . import rare_bugs
from .case import ROWS, Case
from .correct import random_case


class Sample(nn.Layer):
    """The latent layer of a variational autoencoder."""

    def fprop(self, x, train):
        mean, log_variance = x[0], np.tanh(x[1])
        self.add_cost("kl", (mean**2 + np.exp(log_variance) - 1 - log_variance).sum(axis=1) / 2)
        return mean + train * np.exp(log_variance / 2) * self.rng.normal(size=mean.shape)


class Larger(nn.Layer):
    def fprop(self, x, train):
        return np.maximum(x[0], x[1]) + abs(x[0] - nn.stop_gradient(x[1]))


class Gate(nn.Layer):
    def build(self, shape):
        return shape[0]

    def fprop(self, x, train):
        self.x, self.open = x[0], own.sigmoid(x[1])
        return self.x * self.open

    def bprop(self, dy):
        return dy * self.open, dy * self.x * self.open * (1 - self.open)


@dataclasses.dataclass
class GraphCase(Case):
    """The layers make a trunk, which `join` meets with a second input. It has two outputs."""

    join: nn.Layer = dataclasses.field(default_factory=nn.Add)
    shared: bool = False

    def make(self, seed):
        _, x, y = super().make(seed)
        nodes = {
            "trunk": nn.Node("x", [*self.layers, nn.Dense(4, "tanh", name="tower")]),
            "side": nn.Node("extra", [nn.Shared("tower") if self.shared else nn.Dense(4)]),
            "both": nn.Node(["trunk", "side"], [self.join]),
            "y": nn.Node("both", [nn.Dense(3)]),
        }
        model = copy.deepcopy(nn.Graph(nodes, {"y": self.cost, "side": nn.Huber()}, {"side": 0.5}))
        model.initialize(nn.CPU(seed, **self.backend), {"x": self.shape, "extra": 3})
        extra = np.random.default_rng(seed).normal(size=(ROWS, 7))
        return model, {"x": x, "extra": extra[:, :3]}, {"y": y, "side": extra[:, 3:]}


@functools.cache
def without_bprop(cls):
    base = nn.Layer if issubclass(cls, nn.Layer) else nn.Cost
    return type(cls.__name__, (cls,), {"bprop": base.bprop})


def mixed_case(seed: int, graphs: bool = True) -> Case:
    """A `random_case` in which half of users' classes lose their `bprop`. A third are graphs."""
    case, rng = random_case(seed), np.random.default_rng([seed, 2])
    moving = [rare_bugs.Skipped(rate=0.2), rare_bugs.SkippedChild(), rare_bugs.Ramp(start=5000)]
    if rng.random() < 0.3:
        case.layers.insert(-1, moving[rng.integers(3)])
    for part in *case.layers, case.cost:
        if not type(part).__module__.startswith("nnframe") and rng.random() < 0.5:
            part.__class__ = without_bprop(type(part))
    if not graphs or rng.random() > 1 / 3:
        return case
    joins = [nn.Add(), nn.Multiply(), nn.Concat(), Sample(), Larger(), Gate()]
    return GraphCase(**vars(case), join=joins[rng.integers(6)], shared=rng.random() < 0.5)
