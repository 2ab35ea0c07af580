"""The default gradient check beside the classic ones and torch.autograd.gradcheck.

python benchmarks/gradient_check.py verdicts [CHECK ...]    planted bugs, and false alarms
python benchmarks/gradient_check.py times
"""

import argparse
import functools
import sys
import warnings
from pathlib import Path

import numpy as np
from harness import print_table, race

import nnframe as nn
from nnframe.gradcheck.batches import first_rows
from nnframe.gradcheck.methods import Method
from nnframe.gradcheck.model_copy import ModelCopy, in_float64, isolated
from nnframe.gradcheck.targets import INPUT, CallFailed, CostTarget, LayerTarget, Point

sys.path.append(str(Path(__file__).parents[1] / "tests/gradcheck"))
from cases.bugs import BUGS  # noqa: E402
from cases.correct import CORRECT  # noqa: E402
from cases.later_bugs import LATER_BUGS  # noqa: E402
from cases.mixed import mixed_case  # noqa: E402
from cases.rare_bugs import MENDED, RARE_BUGS  # noqa: E402

PENGUINS = Path(__file__).parents[1] / "experiments/penguins.yaml"
CHECKS = ["default", "sampled", "full", "layerwise", "torch"]


def blamed(check, model, x, y, seed=0):
    """The paths at which a check finds fault. "" is a failure that names no layer."""
    if check == "torch":
        return blamed_by_torch(model, x, y, seed)
    try:
        report = Method(method=check).check(model, x, y, seed)
    except nn.NNFrameError as error:
        return {".".join(str(error).split(".")[:2]) if str(error).startswith("layers.") else ""}
    return {finding.where for finding in report.findings}


def blamed_by_torch(model, x, y, seed):
    """Each layer alone at its real input, in float64, with its draws and its state held fixed."""
    import torch

    torch.manual_seed(seed)
    with isolated():
        model_copy, (x, y), found = (
            ModelCopy(model.root, in_float64(model.backend), {}),
            first_rows(model, x, y),
            set(),
        )
        check_targets = [LayerTarget(model_copy, layer.path) for layer in model.layers]
        for target in [*check_targets, CostTarget(model.cost, y, model_copy.backend)]:
            values = {wrt: handle.original_value() for wrt, handle in target.handles.items()}
            point = Point({INPUT: x.astype(float) if x.dtype.kind == "f" else x} | values)
            try:
                x = target.outputs(point)
                if point.floats and not passes_torch(target, point):
                    found.add(target.where)
            except CallFailed:
                return found | {target.where}
    return found


def passes_torch(target, point):
    import torch

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.point = point.with_values(
                {k: t.numpy().copy() for k, t in zip(point.floats, tensors, strict=True)}
            )
            return torch.from_numpy(target.outputs(ctx.point))

        @staticmethod
        def backward(ctx, dy):
            gradients = target.run(ctx.point, dy.numpy())[1]
            return tuple(
                None if gradients[k] is None else torch.from_numpy(gradients[k])
                for k in point.floats
            )

    tensors = [torch.tensor(value, requires_grad=True) for value in point.floats.values()]
    return torch.autograd.gradcheck(Function.apply, tensors, fast_mode=True, raise_exception=False)


def verdicts(check, seeds, models):
    """A bug counts if it is caught on every seed, and a false alarm if it is raised on any."""
    row = [check, seeds]
    for bugs in BUGS, LATER_BUGS, RARE_BUGS:
        runs = {
            name: [blamed(check, *case.make(seed), seed) for seed in range(seeds)]
            for name, case in bugs.items()
        }
        named = sum(all(found == {bugs[name].where} for found in runs[name]) for name in bugs)
        print(f"{check}: missed {[name for name in bugs if not all(runs[name])]}", file=sys.stderr)
        row += [f"{sum(map(all, runs.values()))} of {len(bugs)}", named]
    listed = sum(
        any(blamed(check, *case.make(seed), seed) for seed in range(seeds))
        for case in (CORRECT | MENDED).values()
    )
    cases = (mixed_case(seed, graphs=check != "torch") for seed in range(models))
    alarms = [seed for seed, case in enumerate(cases) if blamed(check, *case.make(seed), seed)]
    print(f"{check}: false alarms on the random models {alarms}", file=sys.stderr)
    return [*row, f"{listed} of {len(CORRECT | MENDED)}", f"{len(alarms)} of {models:,}"]


def network(name, check="default", rows=8):
    rng, pool = np.random.default_rng(0), nn.MaxPool2D
    convolution = functools.partial(nn.Conv2D, activation="relu", padding="same")
    layers, shape = {
        "wide": ([nn.Dense(1024, "relu"), nn.Dense(1024, "relu")], (784,)),
        "images": (
            [convolution(32), pool(), convolution(64), pool(), nn.Flatten(), nn.Dense(128, "relu")],
            (28, 28, 1),
        ),
        "sequences": ([nn.LSTM(128)], (100, 32)),
        "ids": ([nn.Embedding(10**6, 64), nn.Flatten()], (20,)),
    }[name]
    x = rng.integers(10**6, size=(rows, 20)) if name == "ids" else rng.random((rows, *shape), "f")
    model = nn.MLP([*layers, nn.Dense(10)], nn.CrossEntropy())
    model.initialize(nn.CPU(), shape)
    return functools.partial(blamed, check, model, x, rng.integers(10, size=rows))


def penguins():
    from nnframe.config.document import Document
    from nnframe.experiments.outputs import targets_for
    from nnframe.experiments.settings import resolve

    train = resolve(Document.read(PENGUINS).build(nn.Train, "Train"))
    data, rows = train.dataset.data, np.arange(8)
    y = targets_for(train.model, data)[rows]
    return functools.partial(blamed, "default", train.model, data.inputs(rows), y)


def times():
    wide, of = "784-1024-1024-10", functools.partial
    contenders = {
        "the default model for the penguins": penguins,
        wide: of(network, "wide"),
        f"{wide}, given 60,000 rows": of(network, "wide", rows=60_000),
        "two convolutions (32, 64) with pooling on 28 by 28, Dense 128": of(network, "images"),
        "LSTM of 128 over 100 steps": of(network, "sequences"),
        "Embedding of 1,000,000 by 64": of(network, "ids"),
    } | {f"{wide}, {check}": of(network, "wide", check) for check in CHECKS[1:] if check != "full"}
    scores = {name: race({name: work}, rounds=3)[name] for name, work in contenders.items()}
    print_table(["model", "seconds"], [(name, f"{s.seconds:.2f}") for name, s in scores.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["verdicts", "times"])
    parser.add_argument("checks", nargs="*", default=CHECKS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--models", type=int, default=1000)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*when train is false")
    if options.what == "times":
        times()
    else:
        header = ["check", "seeds"]
        for kind in "bugs", "later bugs", "rare bugs":
            header += [f"{kind} caught", "right layer"]
        print_table(
            [*header, "false alarms: listed", "false alarms: random"],
            [verdicts(check, options.seeds, options.models) for check in options.checks],
        )
