"""What a callback changes holds from the next step, for every member, and across a resume."""

import signal
from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn

X = np.random.default_rng(0).normal(size=(100, 4))
Y = (X[:, 0] > 0).astype(int)
kernels = pytest.mark.parametrize("kernels", ["numpy", "auto"])


@dataclass
class AtStep(nn.Callback):
    """Calls `change` once, and notes the first member's weights after each step."""

    step: int

    def change(self, run):
        pass

    def on_start(self, run):
        self.weights = {}

    def on_step(self, run):
        if run.step == self.step:
            self.change(run)
        self.weights[run.step] = run.model.state_dict()


def train(callbacks, layers=None, rule=None, **options):
    layers = layers or [nn.Dense(5, "tanh"), nn.Dropout(), nn.Dense()]
    model = nn.MLP(layers, nn.CrossEntropy(class_weights=[1, 1]), rule or nn.SGD(0.1))
    return nn.Train(nn.Arrays(X, Y), model, 3, batch_size=10, callbacks=callbacks, **options)


def last_move(callback, name):
    values = {step: weights[name] for step, weights in callback.weights.items()}
    return max(n for n in values if n > 1 and not np.array_equal(values[n], values[n - 1]))


@kernels
@pytest.mark.parametrize("part", [lambda layer: layer, lambda layer: layer.weights])
def test_freezing_holds_from_the_next_step(kernels, part):
    class Freezes(AtStep):
        def change(self, run):
            part(run.model.layers[0]).trainable = False

    train([freezes := Freezes(3)], backend=nn.CPU(kernels=kernels)).run()
    assert last_move(freezes, "layers.0.weights") == 3
    assert last_move(freezes, "layers.2.weights") == 24


@kernels
def test_a_class_weight_changed_in_place_holds_from_the_next_step(kernels):
    class Zeroes(AtStep):
        def change(self, run):
            run.model.cost.class_weights[0] = run.model.cost.class_weights[1] = 0

    train([zeroes := Zeroes(3)], backend=nn.CPU(kernels=kernels)).run()
    assert last_move(zeroes, "layers.2.weights") == 3


@kernels
@pytest.mark.parametrize(
    "halt",
    [
        lambda layer: layer.learning_rate_factors.update(weights=0.0),
        lambda layer: setattr(layer, "learning_rate_factors", {"weights": 0.0}),
        lambda layer: layer.constraints.update(weights=lambda _, w=layer.weights.value + 0: w),
    ],
)
def test_a_layers_options_for_its_parameters_hold_from_the_next_step(kernels, halt):
    class Halts(AtStep):
        def change(self, run):
            halt(run.model.layers[0])

    train([halts := Halts(3)], backend=nn.CPU(kernels=kernels)).run()
    assert last_move(halts, "layers.0.weights") == 3
    assert last_move(halts, "layers.0.bias") == 24


def test_an_exclusion_from_decay_and_an_array_of_class_weights_hold_from_the_next_step():
    class LeavesOnlyDecay(AtStep):
        def change(self, run):
            run.model.cost.class_weights = np.zeros(2)
            run.model.learning_rule.exclude_from_weight_decay.append("bias")

    train([leaves := LeavesOnlyDecay(3)], rule=nn.SGD(0.1, weight_decay=0.1)).run()
    assert last_move(leaves, "layers.2.bias") == 3
    assert last_move(leaves, "layers.2.weights") == 24


def test_an_array_as_the_rate_reaches_every_member():
    rate, states = np.array(0.1), []

    class Halts(nn.Callback):
        def on_epoch(self, run):
            rate[...] = 0
            states.append([model.layers[0].weights.value.tolist() for model in run.models])

    train([Halts()], rule=nn.SGD(rate), ensemble=3).run()
    assert states[0] == states[2]


def test_the_backends_seed_reaches_numpys_global_generator():
    class Draws(nn.Callback):
        def on_start(self, run):
            self.drawn = np.random.random()

    train([draws := Draws()], backend=nn.CPU(rng_seed=5)).run()
    assert draws.drawn == np.random.RandomState(5).random()


class ThawsThenStops(nn.Callback):
    stops = False

    def on_epoch(self, run):
        if run.epoch == 1:
            for model in run.models:
                model.layers[0].trainable = True
        if run.epoch == 2 and self.stops:
            self.stops = False
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("ensemble", [1, 3])
@pytest.mark.parametrize("same_object", [True, False])
def test_a_thawed_layer_resumes_to_the_bytes_of_an_unbroken_run(ensemble, same_object, tmp_path):
    def make():
        layers = [nn.Dense(5, "tanh", trainable=False), nn.Dropout(), nn.Dense()]
        return train([ThawsThenStops()], layers, nn.Adam(0.01), ensemble=ensemble)

    make().run(tmp_path / "whole")
    broken = make()
    broken.callbacks[0].stops = True
    with pytest.raises(KeyboardInterrupt, match="and saved"):
        broken.run(tmp_path / "broken")
    (broken if same_object else make()).resume(tmp_path / "broken")
    for name in "model.safetensors", "history.csv":
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
