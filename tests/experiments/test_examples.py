"""The examples whose layers, costs and datasets are plain NumPy. Made-up images stand in."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from nnframe.config.document import Document

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
RNG = np.random.default_rng(0)
LABELS = RNG.integers(4, size=1200)
# Each class lights its own row of pixels.
IMAGES = (RNG.integers(30, size=(1200, 4, 4)) + 220 * np.eye(4)[LABELS, :, None]).astype(np.uint8)


def run(cli, name, *overrides):
    outcome = cli("run", EXPERIMENTS / f"{name}.yaml", *overrides, "--out", "run")
    assert outcome.status == 0, outcome.err
    record = json.loads(Path("run/result.json").read_text())
    assert record["gradient_check"]["passed"]
    return record["metrics"]["test"]


def test_vae_needs_fewer_nats_than_the_mean_image(cli):
    np.save("x.npy", IMAGES)
    pixels = IMAGES / 255
    mean = pixels.mean(axis=0)
    of_mean = -(pixels * np.log(mean) + (1 - pixels) * np.log(1 - mean)).sum() / len(pixels)
    assert run(cli, "fashion_mnist_vae", "dataset.x=x.npy", "batch_size=32")["cost"] < of_mean - 1


def test_ten_steps_of_the_vae_match_pytorch():
    torch = pytest.importorskip("torch")
    path = EXPERIMENTS / "fashion_mnist_vae.yaml"
    example = Document.read(path).build(nn.Experiment, "Train").model
    model = nn.MLP(example.layers, example.cost, nn.Adam(1e-3))
    model.initialize(nn.CPU(dtype="float64"), 784, 784)
    model.layers[2].rng, noise = np.random.default_rng(1), np.random.default_rng(1)
    twin = [torch.tensor(p.value, requires_grad=True) for p in model.parameters()]
    adam, normal = torch.optim.Adam(twin, 1e-3), torch.distributions.Normal

    def two_layers(x, w1, b1, w2, b2):
        return (x @ w1 + b1).relu() @ w2 + b2

    for step, batch in enumerate(np.random.default_rng(2).random((10, 32, 784)), 1):
        # PyTorch adds epsilon after the bias correction, and nnframe before it.
        adam.param_groups[0]["eps"] = 1e-8 / math.sqrt(1 - 0.999**step)
        x = torch.tensor(batch)
        mean, log_variance = two_layers(x, *twin[:4]).chunk(2, dim=1)
        posterior = normal(mean, (log_variance / 2).exp())
        code = mean + posterior.scale * torch.tensor(noise.normal(size=mean.shape))
        likelihood = torch.distributions.Bernoulli(
            logits=two_layers(code, *twin[4:]), validate_args=False
        )
        kl = torch.distributions.kl_divergence(posterior, normal(0, 1))
        cost = (kl.sum() - likelihood.log_prob(x).sum()) / len(x)
        adam.zero_grad()
        cost.backward()
        adam.step()
        assert model.minimize(batch, batch) == pytest.approx(cost.item(), abs=1e-9)
    for ours, theirs in zip(model.parameters(), twin, strict=True):
        np.testing.assert_allclose(ours.value, theirs.detach(), rtol=0, atol=1e-9)


def test_pairs_use_each_image_once_and_say_if_the_classes_agree():
    pairs = runpy.run_path(str(EXPERIMENTS / "siamese.py"))["Pairs"]
    x, same = pairs(np.arange(1200), LABELS).read()
    left, right = (np.rint(255 * x[side][:, 0]).astype(int) for side in ("left", "right"))
    assert sorted([*left, *right]) == list(range(1200))
    assert np.array_equal(same, LABELS[left] == LABELS[right])


def test_siamese_net_tells_pairs_apart(cli):
    np.save("x.npy", IMAGES)
    np.save("y.npy", LABELS)
    scores = run(cli, "fashion_mnist_siamese", "dataset.x=x.npy", "dataset.y=y.npy", "epochs=5")
    assert scores["accuracy"] == 1


def test_mixture_nears_the_entropy_of_its_data(cli):
    entropy = 0.5 + math.log(0.1 * math.sqrt(2 * math.pi * math.e))
    scores = run(cli, "mixture")
    assert scores["cost"] == pytest.approx(entropy, abs=0.06)
    # The likelier branch holds 3/4 of the targets, and 0.2 is two standard deviations.
    assert scores["near_mode"] == pytest.approx(0.75 * math.erf(math.sqrt(2)), abs=0.03)


def test_one_graph_predicts_a_class_and_a_value(cli):
    scores = run(cli, "penguins_two_outputs")
    assert scores["species.accuracy"] >= 0.97 and scores["body_mass_g.r2"] > 0.8
