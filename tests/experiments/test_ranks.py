"""Data-parallel training, under the mpiexec of the mpich wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from nnframe.experiments.ranks import launched_as

pytest.importorskip("mpi4py")
MPIEXEC = shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")

# 49 training rows in batches of 16: shares are uneven, and the last batch has one row.
EXPERIMENT = """\
dataset: {type: Arrays, x: data.npz, validation_pct: 30}
epochs: 3
batch_size: 16
backend: {dtype: float64}
gradient_check: false
model:
  layers: [{type: Embedding, size: 20, nout: 3}, Flatten,
           {type: Dense, nout: 8, activation: tanh}, Dense]
  learning_rule: {type: Adam, learning_rate: 0.05, clip_norm: 0.5}
"""


@pytest.fixture(autouse=True)
def experiment(cli):
    ids = np.random.default_rng(0).integers(20, size=(70, 2))
    np.savez("data.npz", x=ids, y=ids[:, 0] % 3)
    Path("exp.yaml").write_text(EXPERIMENT)


def mpiexec(ranks, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "nnframe", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_same_weights(one, other):
    a, b = (safetensors.numpy.load_file(f"{run}/model.safetensors") for run in (one, other))
    for name in a:
        np.testing.assert_allclose(a[name], b[name], atol=1e-9, rtol=0)


def test_two_ranks_then_three_match_one_process(cli):
    cli("run", "exp.yaml", "--out", "three-epochs")
    cli("run", "exp.yaml", "epochs=5", "--out", "five-epochs")
    done = mpiexec(2, "run", "exp.yaml")
    assert (done.stdout.count("Saved in"), done.stderr.count("epoch 1/3")) == (1, 1)
    assert os.listdir("runs") == ["exp-1"]
    assert_same_weights("runs/exp-1", "three-epochs")
    assert mpiexec(3, "resume", "runs/exp-1", "epochs=5").returncode == 0
    assert_same_weights("runs/exp-1", "five-epochs")


GRAPH = """\
dataset: {type: Table, path: t.csv, target: [same, gap], validation_pct: 30, test_pct: 0}
epochs: 2
batch_size: 16
backend: {dtype: float64}
gradient_check: false
model:
  nodes:
    a: {inputs: left, layers: [{type: Dense, nout: 4, activation: tanh, name: tower}]}
    b: {inputs: right, layers: [{type: Shared, layer: tower}, own.py:Small]}
    same: {inputs: [a, b], layers: [Multiply, Dense]}
    gap: {inputs: [a, b], layers: [Concat, Dense]}
  costs: {same: CrossEntropy, gap: Huber}
  cost_weights: {gap: 0.5}
  learning_rule: {learning_rate: 0.05, clip_norm: 0.5}
"""


def test_a_graph_with_a_derived_layer_and_an_added_cost_matches_one_process(cli):
    Path("own.py").write_text(
        "import nnframe\n"
        "class Small(nnframe.Layer):\n"
        "    def fprop(self, x, train):\n"
        "        self.add_cost('size', (x**2).sum(axis=1))\n"
        "        return x * x\n"
    )
    pairs = np.random.default_rng(0).normal(size=(70, 2))
    rows = [f"{a},{b},{a * b > 0},{abs(a - b)}" for a, b in pairs]
    Path("t.csv").write_text("\n".join(["left,right,same,gap", *rows]))
    Path("exp.yaml").write_text(GRAPH)
    assert cli("run", "exp.yaml", "--out", "one").status == 0
    assert mpiexec(2, "run", "exp.yaml", "--out", "two").returncode == 0
    assert_same_weights("one", "two")
    one, two = (np.loadtxt(f"{run}/history.csv", str, delimiter=",") for run in ("one", "two"))
    assert "train_size" in two[0]
    np.testing.assert_allclose(two[1:].astype(float), one[1:].astype(float), atol=1e-9)


def test_ranks_keep_one_stream_although_their_shares_draw_different_amounts():
    Path("own.py").write_text(
        "import nnframe\n"
        "from mpi4py.MPI import COMM_WORLD\n"
        "class Noise(nnframe.Layer):\n"
        "    def fprop(self, x, train):\n"
        "        if train:\n"
        "            assert len(set(COMM_WORLD.allgather(self.rng.random()))) == 1\n"
        "        return x + self.rng.normal(size=x.shape) if train else x\n"
    )
    done = mpiexec(2, "run", "exp.yaml", "batch_size=15", "model.layers=[own.py:Noise, Dense]")
    assert done.returncode == 0, done.stderr


def test_error_on_one_rank_ends_them_all():
    Path("own.py").write_text(
        "import os, nnframe\n"
        "class Fails(nnframe.Flatten):\n"
        "    def fprop(self, x, train):\n"
        "        assert os.environ['PMI_RANK'] == '0', 'only here'\n"
        "        return super().fprop(x, train)\n"
    )
    done = mpiexec(2, "run", "exp.yaml", "layers.1=own.py:Fails")
    assert (
        done.returncode != 0 and "Rank 1: Your code raised AssertionError: only here" in done.stderr
    )


@pytest.mark.parametrize("other, what", [("dataset.x=other.npz", "data"), ("epochs=4", "settings")])
def test_ranks_with_other_data_or_settings_train_nothing(other, what):
    np.savez("other.npz", x=np.ones((70, 2), int), y=np.arange(70) % 3)
    start = "-n", "1", sys.executable, "-m", "nnframe", "run", "exp.yaml"
    command = [MPIEXEC, *start, ":", *start, other]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and f"their {what}" in done.stderr


def test_error_on_every_rank_is_reported_once():
    done = mpiexec(2, "run", "exp.yaml", "epohcs=1")
    assert (done.returncode, done.stderr.count("Did you mean 'epochs'")) == (2, 1)


def test_without_mpi4py_nothing_is_run():
    Path("mpi4py.py").write_text("raise ImportError")
    done = mpiexec(2, "run", "exp.yaml")
    assert done.returncode == 2 and "pip install mpi4py" in done.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "variables, launch",
    [
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "SLURM_STEP_NUM_TASKS": "1"}, (1, 2)),
        ({"PMI_RANK": "0", "PMI_SIZE": "1"}, None),
        ({"PMI_ID": "1", "PMI_PORT": "host:1"}, (1, None)),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "4"}, (0, 4)),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"PMIX_RANK": "0", "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}, None),
    ],
)
def test_each_launcher_is_recognised(monkeypatch, variables, launch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launched_as() == launch


def test_launcher_of_another_mpi_is_named():
    env = os.environ | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "nnframe.run", "exp.yaml"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "Use the mpiexec that belongs to" in done.stderr


def on_two_ranks(script):
    command = [MPIEXEC, "-n", "2", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_ranks_that_differ_are_refused():
    on_two_ranks("""
import pytest
from nnframe.experiments.ranks import current_ranks
ranks = current_ranks()
ranks.require_same({"a": float("nan")}, "their settings")
with pytest.raises(ValueError, match="Ranks 0 and 1 differ in their data"):
    ranks.require_same({"a": ranks.rank}, "their data")
""")


def test_estimators_fit_alone():
    pytest.importorskip("sklearn")
    on_two_ranks("""
import os, numpy as np, nnframe as nn
from nnframe.sklearn import NNRegressor
x = np.random.default_rng(0).normal(size=(100, 2))
y = x[:, int(os.environ["PMI_RANK"])]
model = NNRegressor([nn.Dense()], learning_rule=nn.Adam(0.05), epochs=40, batch_size=16)
assert model.fit(x, y).score(x, y) > 0.95
""")
