"""Microseconds per training step, beside the peers."""

import argparse
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import trainers
from harness import Work, cores, print_table, race
from trainers import TASKS, Task

OURS = {"nnframe": trainers.nnframe, "NumPy ops": partial(trainers.nnframe, kernels="numpy")}
PEERS = {
    "JAX": trainers.jax_scan,
    "PyTorch": trainers.pytorch,
    "torch.compile": partial(trainers.pytorch, compiled=True),
    "Keras": trainers.keras_fit,
    "scikit-learn": trainers.scikit_learn,
}
BFLOAT16 = {
    "bfloat16": partial(trainers.nnframe, matmul="bfloat16"),
    "autocast": partial(trainers.pytorch, autocast=True),
}
CONTENDERS = OURS | PEERS | BFLOAT16
FORCE_AVX2 = {
    "NNFRAME_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def at_peak(task: Task) -> Work:
    """The time that a step's multiply-adds would take at the processor's peak."""
    folder, source = tempfile.TemporaryDirectory(), Path(__file__).with_name("peak.c")
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
    flags += ["-mno-avx512f"] if os.environ.get("NNFRAME_ISA") == "avx2" else []
    subprocess.run(["cc", *flags, source, "-o", Path(folder.name, "peak")], check=True)

    def work() -> float:
        gflops = float(subprocess.check_output([Path(folder.name, "peak"), str(cores())]))
        return 2e-9 * task.multiply_adds / gflops

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=OURS | PEERS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--avx2", action="store_true", help="hold nnframe and PyTorch to AVX2")
    args = parser.parse_args()
    os.environ.update(FORCE_AVX2 if args.avx2 else {})
    rows = []
    for task in map(TASKS.__getitem__, args.tasks):
        contenders = {name: partial(CONTENDERS[name], task) for name in args.only}
        scores = race(contenders | {"peak": partial(at_peak, task)}, args.rounds)
        us = {name: score.seconds * 1e6 for name, score in scores.items()}
        speedup = min(us[name] for name in args.only if name in PEERS) / us["nnframe"]
        peak = f"{us['peak'] / us['nnframe']:.0%} of {2e-3 * task.multiply_adds / us['peak']:.0f}"
        rows.append([task, *(f"{us[name]:,.0f}" for name in args.only), f"{speedup:.2f}", peak])
    print_table(["µs per step", *args.only, "speed-up", "peak GFLOP/s"], rows)


if __name__ == "__main__":
    main()
