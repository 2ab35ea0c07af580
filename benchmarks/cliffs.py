"""Our own step under awkward conditions, as a ratio to the same step without them."""

import argparse
import multiprocessing
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import trainers
from harness import Contender, Work, cores, print_table, race
from trainers import TASKS, Task

Rows = Iterator[tuple[str, str]]


def ratios(baseline: Contender, others: dict[str, Contender]) -> dict[str, float]:
    scores = race({"baseline": baseline} | others)
    return {name: scores[name].seconds / scores["baseline"].seconds for name in others}


def spin() -> None:
    while True:
        pass


@contextmanager
def busy_process() -> Iterator[None]:
    process = multiprocessing.Process(target=spin)
    process.start()
    try:
        yield
    finally:
        process.kill()


def crowding(load: str) -> Rows:
    for task in TASKS["medium"], TASKS["large"]._replace(steps=10):
        counts = {f"{n} threads": n for n in (cores(), 3 * cores() + 1)}
        others = {name: partial(trainers.nnframe, task, threads=n) for name, n in counts.items()}
        for name, ratio in ratios(partial(trainers.nnframe, task, threads=1), others).items():
            yield f"{task}, {load}: {name} against one", f"{ratio:.2f}"


def threads() -> Rows:
    yield from crowding("an idle machine")


def busy() -> Rows:
    with busy_process():
        yield from crowding("a busy process")


def with_own_layer(task: Task, **backend: Any) -> Work:
    from nnframe import Arrays, Layer

    class Mix(Layer):
        def build(self, shape: tuple[int, ...]) -> tuple[int, ...]:
            self.w = self.param("w", np.eye(*shape))
            return shape

        def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
            self.x = x
            return x @ self.w.value

        def bprop(self, dy: np.ndarray) -> np.ndarray:
            self.w.grad = self.x.T @ dy
            return dy @ self.w.value.T

    model = trainers.nnframe_model(task)
    model.layers.insert(1, Mix())
    return trainers.through_train(
        Arrays(*task.data(), validation_pct=0), model, task.batch, **backend
    )


def matmul() -> Rows:
    own = partial(with_own_layer, TASKS["medium"])
    (ratio,) = ratios(partial(own, threads=1), {"all": own}).values()
    yield f"a user's layer that calls `@`: {cores()} threads against one", f"{ratio:.2f}"


def tiles() -> Rows:
    even = Task((256, 256, 256, 10), 32, 500)
    wide = even._replace(sizes=(257, 257, 257, 10))
    odd = {str(task): task for task in (even._replace(batch=33), wide, wide._replace(batch=33))}
    others = {name: partial(trainers.nnframe, task) for name, task in odd.items()}
    for name, ratio in ratios(partial(trainers.nnframe, even), others).items():
        per_multiply_add = ratio * even.multiply_adds / odd[name].multiply_adds
        yield f"{name} against {even}, per multiply-add", f"{per_multiply_add:.2f}"


def whole_run(task: Task, folder: Path | None = None, limit: int = 0) -> Work:
    from nnframe import Arrays, Train

    if limit:  # A read-only memory map does not count towards this; a copy of it would.
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    arrays = (folder / "x.npy", folder / "y.npy") if folder else task.data()
    model = trainers.nnframe_model(task)
    return lambda: Train(
        dataset=Arrays(*arrays), model=model, epochs=1, batch_size=task.batch, gradient_check=False
    ).run()


def rows() -> Rows:
    few, many = (TASKS["medium"]._replace(steps=steps) for steps in (200, 2000))
    size = 4 * few.sizes[0] * few.batch
    with tempfile.TemporaryDirectory() as folder:
        for name, array in zip("xy", many.data(), strict=True):
            np.save(Path(folder, name), array)
        mapped = partial(whole_run, many, Path(folder), size * many.steps // 2)
        scores = race(
            {"few": partial(whole_run, few), "many": partial(whole_run, many), "mapped": mapped}, 3
        )
    growth = (scores["many"].megabytes - scores["few"].megabytes) * 1e6
    yield (
        "ten times the rows: time of a run",
        f"{scores['many'].seconds / scores['few'].seconds:.1f}",
    )
    yield (
        "ten times the rows: added memory against added data",
        f"{growth / size / (many.steps - few.steps):.2f}",
    )
    yield (
        "an .npy file twice the process's memory limit, against the same in memory",
        f"{scores['mapped'].seconds / scores['many'].seconds:.2f}",
    )


def main() -> None:
    checks = {check.__name__: check for check in (threads, busy, matmul, tiles, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=checks)
    names = parser.parse_args().checks
    print_table(["condition", "ratio"], [row for name in names for row in checks[name]()])


if __name__ == "__main__":
    main()
