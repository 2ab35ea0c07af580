"""Kills runs, damages files, passes every limit, and watches memory.

Usage: python benchmarks/durability.py [kills] [damage] [limits] [memory]
"""

import gzip
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from harness import print_table

import nnframe as nn
from nnframe.storage import tensor_file

EXPERIMENT = Path(__file__).parents[1] / "tests/experiments/files/stateful.yaml"
EXACT = "model.safetensors", "checkpoint.safetensors", "history.csv"
NNFRAME = [sys.executable, "-m", "nnframe"]
# With the usual second between checkpoints, few kills would land within a save.
ALWAYS_SAVING = [
    sys.executable,
    "-c",
    "from nnframe.experiments.training import checkpoint as c; c.INTERVAL, c.COST = 0, 0.5\n"
    "from nnframe.cli import main; main()",
]
RANDOM = random.Random(0)


def kills(count: int = 100) -> None:
    """Each run is killed once, at a random time after its directory appears, and then resumed."""
    start = ["run", str(EXPERIMENT), "--quiet", "--out"]

    def launch(name: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen([*ALWAYS_SAVING, *start, name], stdout=subprocess.DEVNULL)
        while not os.path.exists(f"{name}/config.yaml"):
            assert process.poll() is None
            time.sleep(0.001)
        return process

    process, began = launch("whole"), time.monotonic()
    while not os.path.exists("whole/model.safetensors"):
        time.sleep(0.001)
    length, tally = time.monotonic() - began, Counter[str]()
    process.wait()
    while tally["killed"] < count:
        run = Path(tempfile.mkdtemp(dir="."))
        process = launch(str(run))
        time.sleep(RANDOM.uniform(0, length))
        process.kill()
        if process.wait() == 0:
            continue
        tally["killed"] += 1
        tally["within a save"] += any(run.glob(".*.partial"))
        tally["before the first checkpoint"] += not any(run.glob("checkpoint*"))
        subprocess.run([*NNFRAME, "resume", run, "--quiet"], stdout=subprocess.DEVNULL, check=True)
        same = all((run / name).read_bytes() == Path("whole", name).read_bytes() for name in EXACT)
        tally["resumed to identical bytes"] += same
    print_table(tally.keys(), [tally.values()])


def damage(count: int = 1000) -> None:
    x = np.random.default_rng(0).random((50, 8))
    model = nn.MLP([nn.Dense(32, "relu"), nn.Dense()])
    predictor = nn.Train(nn.Arrays(x, x[:, 0]), model, 1).run().predictor
    predictor.save(path := Path("model.safetensors"))
    good, rows = path.read_bytes(), []
    for kind in "flipped bytes", "truncations":
        tally = dict.fromkeys(["refused", "loaded, the same", "loaded, wrong"], 0)
        for _ in range(count):
            at = RANDOM.randrange(len(good))
            rest = bytes([good[at] ^ RANDOM.randrange(1, 256)]) + good[at + 1 :]
            path.write_bytes(good[:at] + (rest if kind == "flipped bytes" else b""))
            try:
                same = np.array_equal(nn.load(path).predict(x), predictor.predict(x))
                tally["loaded, the same" if same else "loaded, wrong"] += 1
            except nn.NNFrameError:
                tally["refused"] += 1
        rows.append([f"{count:,} {kind}", *tally.values()])
    print_table(["", *tally], rows)


def limits() -> None:
    def written(name: str, content: str | bytes) -> str:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def fit(name: str, content: str | bytes) -> list[str]:
        return ["fit", written(name, content), "--target", "y"]

    small = written(
        "small.yaml", "dataset: {type: UniformRandom, ntrain: 256, ntest: 0, nin: 9, nout: 2}"
    )
    aliases = "a0: &a0 [x, x]\n" + "".join(
        f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)
    )
    idx = written("images", b"\0\0\x08\x03" + struct.pack(">3I", 10**6, 10**4, 10**4))
    nn.Train(nn.UniformRandom(128, 0, 2, 2), epochs=1).run().predictor.save(huge := Path("huge"))
    tensors, content = tensor_file.load(huge, "model")
    content["model"]["layers"][0]["nout"] = 10**8
    tensor_file.save(huge, "model", tensors, content)
    cases = {
        "YAML size": ["run", written("large.yaml", "a: 1\n" * 20_000_000)],
        "YAML nesting": ["run", written("deep.yaml", "a: " + "[" * 900_000)],
        "YAML aliases": ["run", written("aliases.yaml", aliases)],
        "table cell": fit("cell.csv", "x,y\n1,2\n" + "9" * 10**8 + ",1\n"),
        "table width": fit("wide.csv", ("x," * 2_000_000 + "y\n") * 3),
        "decompressed size": fit(
            "bomb.csv.gz", gzip.compress(b"x,y\n") + gzip.compress(b"1,2\n" * 2**22) * 2000
        ),
        "IDX size": [
            "run",
            written("idx.yaml", f"dataset: {{type: IDX, images: {idx}, labels: {idx}}}"),
        ],
        "model size": ["run", small, "model.layers=[{type: Dense, nout: 1000000000}, Dense]"],
        "batch size": [
            "run",
            small,
            "dataset.ntrain=1000000",
            "batch_size=1000000",
            "model.layers=[{type: Dense, nout: 100000}, Dense]",
        ],
        "sizes in a model file": ["info", str(huge)],
    }
    measured = (
        "import atexit, harness; atexit.register(lambda: print(harness.peak_megabytes()))\n"
        "from nnframe.cli import main; main()"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    rows = []
    for name, arguments in cases.items():
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-c", measured, *arguments], capture_output=True, text=True, env=env
        )
        rows.append(
            [name, done.returncode, f"{time.monotonic() - began:.2f}", f"{float(done.stdout):.0f}"]
        )
        print(done.stderr.strip(), file=sys.stderr)
    print_table(["limit", "exit status", "seconds", "peak MB"], rows)


def memory() -> None:
    resident = {}

    class Watch(nn.Callback):
        def on_epoch(self, run) -> None:
            if run.epoch in (10, 100, 500, 1000):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                resident[run.epoch] = f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f}"

    data = nn.UniformRandom(4096, 0, 32, 4, validation_pct=20)
    nn.Train(data, epochs=1000, callbacks=[Watch()]).run("long")
    print_table(["epoch", *map(str, resident)], [["resident MB", *resident.values()]])


if __name__ == "__main__":
    for part in kills, damage, limits, memory:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                part()
                os.chdir(EXPERIMENT.parent)
