"""A run's peak resident memory, with the gradient check and checkpoints on, and its estimate.

python benchmarks/memory.py [PART OF A CASE'S NAME]
"""

import logging
import logging.handlers
import multiprocessing
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from harness import peak_megabytes, print_table

import nnframe as nn

CASES: dict[str, dict[str, Any]] = {
    "Adam": {},
    "Adam, resumed": {"resume": True},
    "Adam, no check": {"gradient_check": False},
    "Adam, with `refit`": {"refit": True},
    "SGD": {"rule": nn.SGD},
    "RMSProp": {"rule": nn.RMSProp},
    "an ensemble of 3": {"ensemble": 3},
    "an ensemble of 3, resumed": {"ensemble": 3, "resume": True},
    "float64": {"dtype": "float64"},
    "float16": {"dtype": "float16"},
    "16 of `Dense(1000)`": {"widths": [1000] * 16},
    "20,000 rows, 2,000 classes": {"table": (20_000, 10, 2000)},
    "60 rows, 20,000 columns": {"table": (60, 20_000, 2)},
}


def experiment(
    folder: Path,
    epochs: int,
    widths: tuple[int, ...] = (4000, 4000),
    rule: type = nn.Adam,
    dtype: Any = "float32",
    table: tuple[int, int, int] | None = None,
    **settings: Any,
) -> nn.Train:
    rng = np.random.default_rng(0)
    if table is None:
        dataset = nn.Arrays(rng.random((400, 20), np.float32), np.arange(400) % 3, test_pct=20)
        model = nn.MLP([*(nn.Dense(n, "relu") for n in widths), nn.Dense()], learning_rule=rule())
        return nn.Train(dataset, model, epochs, backend=nn.CPU(dtype=dtype), **settings)
    rows, columns, classes = table
    with open(folder / "table.csv", "w") as file:
        print(*(f"x{i}" for i in range(columns)), "y", sep=",", file=file)
        for i in range(rows):
            print(*rng.random(columns).round(3), f"class {i % classes}", sep=",", file=file)
    return nn.Train(nn.Table(folder / "table.csv", "y"), epochs=epochs, **settings)


def measure(folder: Path, resume: bool, case: dict[str, Any]) -> tuple[float, ...]:
    """In MB: the weights, the data, the imports, the peak, and the estimate that the run logs."""
    warnings.simplefilter("ignore")
    # A tiny run makes every import that the real one will.
    tiny = nn.Table({"x": np.arange(50) % 7, "y": np.arange(50) % 2}, "y")
    nn.Train(tiny, epochs=1, ensemble=1).run(tempfile.mkdtemp(dir=folder))
    imports = peak_megabytes()

    log = logging.handlers.BufferingHandler(1000)
    logging.getLogger("nnframe").addHandler(log)
    logging.getLogger("nnframe").setLevel(logging.INFO)
    train = experiment(folder, 3 if resume else 2, **case)
    result = train.resume(folder / "run") if resume else train.run(folder / "run")
    peak = peak_megabytes()

    lines = "\n".join(record.getMessage() for record in log.buffer)
    found = re.search(r"needs about ([\d.]+) ([MG])B", lines)
    estimate = float(found[1]) * {"M": 1, "G": 1000}[found[2]] if found else np.nan
    parameters = [p for model in result.predictor.models for p in model.parameters()]
    weights = sum(p.size * max(p.value.itemsize, 4) for p in parameters)  # float16's are masters.
    data = train.dataset.data
    return weights / 1e6, (data.x.nbytes + data.y.nbytes) / 1e6, imports, peak, estimate


def row(name: str, resume: bool = False, **case: Any) -> list[str]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        figures = pool.apply(measure, (Path(folder), False, case))
        if resume:
            figures = pool.apply(measure, (Path(folder), True, case))
    weights, data, imports, peak, estimate = figures
    own = peak - imports
    sizes = [f"{size:,.0f}" for size in (weights, data, peak, own)]
    ratios = [f"{(size - data) / weights:.1f}" for size in (peak, own)]
    return [name, *sizes, *ratios, f"{estimate:,.0f} ({estimate / own - 1:+.0%})"]


if __name__ == "__main__":
    header = ["run", "weights, MB", "data", "peak", "peak beyond imports"]
    header += ["× weights", "× weights, beyond imports", "estimate"]
    chosen = [name for name in CASES if "".join(sys.argv[1:]) in name]
    print_table(header, [])
    for name in chosen:
        print("|", " | ".join(row(name, **CASES[name])), "|", flush=True)
