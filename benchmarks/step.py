"""Microseconds per training step, beside the peers."""

import argparse
import os
from functools import partial

import trainers
from harness import print_table, race
from limits import at_peak
from trainers import TASKS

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
        scores = race(contenders | {"peak": partial(at_peak, task.multiply_adds)}, args.rounds)
        us = {name: score.seconds * 1e6 for name, score in scores.items()}
        speedup = min(us[name] for name in args.only if name in PEERS) / us["nnframe"]
        peak = f"{us['peak'] / us['nnframe']:.0%} of {2e-3 * task.multiply_adds / us['peak']:.0f}"
        times = [f"{us[name]:,.0f}" for name in (*args.only, "peak")]
        rows.append([task, *times, f"{speedup:.2f}", peak])
    print_table(["µs per step", *args.only, "limit", "speed-up", "peak GFLOP/s"], rows)


if __name__ == "__main__":
    main()
