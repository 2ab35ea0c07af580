"""Each library training the same MLP with Adam, in its fastest form.

A trainer returns the work for `harness.race`: epochs of shuffled batches, as seconds per step.
"""

import itertools
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import Work, cores


class Task(NamedTuple):
    sizes: tuple[int, ...]
    batch: int
    steps: int  # In an epoch.

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.sizes))}, batch {self.batch}"

    @property
    def multiply_adds(self) -> int:
        """In a step: three products for each layer, but the first has no input gradient."""
        weights = [nin * nout for nin, nout in itertools.pairwise(self.sizes)]
        return self.batch * (3 * sum(weights) - weights[0])

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.batch * self.steps, self.sizes[0]), np.float32)
        return x, rng.integers(0, self.sizes[-1], len(x))


TASKS = {
    "small": Task((32, 64, 64, 4), 32, 1000),
    "medium": Task((784, 256, 128, 100, 10), 128, 150),
    "large": Task((784, 1024, 1024, 10), 256, 20),
}


def per_step(task: Task, epoch: Callable[[], object]) -> Work:
    def work() -> float:
        start = time.perf_counter()
        epoch()
        return (time.perf_counter() - start) / task.steps

    return work


def nnframe_model(task: Task) -> Any:
    from nnframe import MLP, Adam, CrossEntropy, Dense

    layers = [*(Dense(size, "relu") for size in task.sizes[1:-1]), Dense(task.sizes[-1])]
    return MLP(layers, CrossEntropy(), Adam(1e-3))


def through_train(dataset: Any, model: Any, batch: int, ensemble: int = 1, **backend: Any) -> Work:
    """Times the second epoch's shuffling and steps. Like the peers, it leaves out the scoring."""
    from nnframe import CPU, Callback, Train

    class Stopwatch(Callback):
        start = 0.0

        def on_start(self, run: Any) -> None:
            for member in run.members:  # An on_step would bring Python back after each step.
                member.advance = partial(self.timed, member.advance)

        def timed(self, advance: Callable[[int], None], steps: int) -> None:
            advance(steps)
            self.end = time.perf_counter()

        def on_epoch(self, run: Any) -> None:
            self.seconds = (self.end - self.start) / run.epoch_steps
            self.start = time.perf_counter()

    def work() -> float:
        watch = Stopwatch()
        settings = {"backend": CPU(batch_size=batch, **backend), "gradient_check": False}
        Train(
            dataset=dataset, model=model, epochs=2, ensemble=ensemble, callbacks=[watch], **settings
        ).run()
        return watch.seconds

    return work


def nnframe(task: Task, **backend: Any) -> Work:
    from nnframe import Arrays

    dataset = Arrays(*task.data(), validation_pct=0)
    return through_train(dataset, nnframe_model(task), task.batch, **backend)


def torch_model(task: Task) -> Any:
    from torch import nn

    pairs = [(nn.Linear(*pair), nn.ReLU(inplace=True)) for pair in itertools.pairwise(task.sizes)]
    return nn.Sequential(*itertools.chain(*pairs))[:-1]


def pytorch(
    task: Task, compiled: bool = False, autocast: bool = False, make: Any = torch_model
) -> Work:
    import torch

    torch.set_flush_denormal(True)  # Before its threads start, so that they inherit it.
    torch.set_num_threads(cores())
    x, y = map(torch.from_numpy, task.data())
    model = make(task)
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def cost(rows: Any) -> Any:
        with torch.autocast("cpu", enabled=autocast):
            return torch.nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows])

    forward = torch.compile(cost, dynamic=False) if compiled else cost

    def epoch() -> None:
        for rows in torch.randperm(len(x)).split(task.batch):
            adam.zero_grad()
            forward(rows).backward()
            adam.step()

    return per_step(task, epoch)


def jax_model(task: Task) -> tuple[Any, Any]:
    """The parameters, and the function of them, a batch and a seed for dropout."""
    import jax

    rng = np.random.default_rng(0)
    layers = [
        (rng.standard_normal((nin, nout), np.float32) / nin**0.5, np.zeros(nout, np.float32))
        for nin, nout in itertools.pairwise(task.sizes)
    ]

    def forward(layers: Any, x: Any, seed: Any = None) -> Any:
        for w, b in layers[:-1]:
            x = jax.nn.relu(x @ w + b)
        return x @ layers[-1][0] + layers[-1][1]

    return jax.device_put(layers), forward


def jax_scan(task: Task, make: Any = jax_model) -> Work:
    import jax
    import optax

    x, y = jax.device_put(task.data())
    (parameters, forward), adam = make(task), optax.adam(1e-3)
    state, rng = (parameters, adam.init(parameters)), np.random.default_rng(0)

    def cost(parameters: Any, x: Any, y: Any, seed: Any) -> Any:
        logits = forward(parameters, x, seed)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def scan(state: Any, x: Any, y: Any, batches: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            value, grads = jax.value_and_grad(cost)(state[0], x[rows], y[rows], rows[0])
            updates, moments = adam.update(grads, state[1])
            return (optax.apply_updates(state[0], updates), moments), value

        return jax.lax.scan(step, state, batches)

    compiled = jax.jit(scan, donate_argnums=0)

    def epoch() -> None:
        nonlocal state
        batches = rng.permutation(len(x)).reshape(-1, task.batch)
        state, _ = jax.block_until_ready(compiled(state, x, y, batches))

    return per_step(task, epoch)


def keras_fit(task: Task) -> Work:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    x, y = task.data()
    layers = [keras.layers.Dense(size, "relu") for size in task.sizes[1:-1]]
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), *layers, keras.layers.Dense(task.sizes[-1])]
    )
    cost = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-3), cost, steps_per_execution=10, jit_compile=True)
    return per_step(task, lambda: model.fit(x, y, task.batch, verbose=0))


def scikit_learn(task: Task) -> Work:
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")
    x, y = task.data()
    model = MLPClassifier(task.sizes[1:-1], alpha=0, batch_size=task.batch)
    return per_step(task, lambda: model.partial_fit(x, y, classes=range(task.sizes[-1])))
