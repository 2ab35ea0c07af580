"""Microseconds for a network's raw outputs, from a NumPy array to a NumPy array."""

import argparse
import itertools
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import trainers
from harness import Work, cores, print_table, race
from trainers import TASKS, Task

Predict = Callable[[np.ndarray], Any]


def nnframe(task: Task) -> Predict:
    from nnframe import CPU

    model = trainers.nnframe_model(task)
    model.initialize(CPU(), task.sizes[0])
    return model.predict


def onnxruntime(task: Task) -> Predict:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    rng, nodes, weights = np.random.default_rng(0), [], []
    for i, (nin, nout) in enumerate(itertools.pairwise(task.sizes)):
        w, b = rng.standard_normal((nin, nout), np.float32) / nin**0.5, np.ones(nout, np.float32)
        weights += [numpy_helper.from_array(w, f"w{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node("Relu", [f"z{i}"], [f"x{i + 1}"]))
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, size])
        for name, size in (("x0", task.sizes[0]), (f"z{i}", task.sizes[-1]))
    )
    graph = helper.make_graph(nodes[:-1], "mlp", [first], [last], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {"x0": x})


def pytorch(task: Task) -> Predict:
    import torch

    torch.set_num_threads(cores())
    torch.set_grad_enabled(False)
    model = trainers.torch_model(task)
    return lambda x: model(torch.from_numpy(x)).numpy()


def jax_jit(task: Task) -> Predict:
    import jax

    parameters, forward = trainers.jax_model(task)
    compiled = jax.jit(partial(forward, parameters))
    return lambda x: np.asarray(compiled(x))


LIBRARIES = {"nnframe": nnframe, "onnxruntime": onnxruntime, "PyTorch": pytorch, "JAX": jax_jit}


def contender(library: str, task: Task, rows: int) -> Work:
    predict = LIBRARIES[library](task)
    x = np.random.default_rng(0).random((rows, task.sizes[0]), np.float32)
    calls = 300 if rows == 1 else 1
    return lambda: timeit.timeit(partial(predict, x), number=calls) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 100_000])
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    table = []
    for task, rows in itertools.product(map(TASKS.__getitem__, args.tasks), args.rows):
        scores = race(
            {name: partial(contender, name, task, rows) for name in args.only}, args.rounds
        )
        us = {name: score.seconds * 1e6 for name, score in scores.items()}
        speedup = min(us[name] for name in us if name != "nnframe") / us["nnframe"]
        network = "-".join(map(str, task.sizes))
        table.append([network, f"{rows:,}", *(f"{t:,.1f}" for t in us.values()), f"{speedup:.2f}"])
    print_table(["µs per call", "rows", *args.only, "speed-up"], table)


if __name__ == "__main__":
    main()
