from dataclasses import dataclass

import numpy as np
import pytest

import nnframe as nn

RNG = np.random.default_rng
IMAGES = RNG(0).random((200, 5, 6, 2))


@dataclass
class Apply(nn.Transform):
    function: object

    def __call__(self, x, y, rng):
        return self.function(x, y)


@dataclass
class Holder(nn.Transform):
    inner: nn.Transform

    def __call__(self, x, y, rng):
        return self.inner(x, y, rng)


def train(transforms, x=IMAGES, y=None, layers=("Flatten", "Dense"), cost=None, **settings):
    y = (x.reshape(len(x), -1)[:, 0] > 0.5).astype(int) if y is None else y
    model = nn.MLP(list(layers), cost, nn.SGD(0.1))
    settings = {"epochs": 2, "batch_size": 64, "gradient_check": False} | settings
    return nn.Train(nn.Arrays(x, y), model, transforms=transforms, **settings).run()


@pytest.mark.parametrize("vertical", [False, True])
def test_about_half_of_the_images_are_mirrored_with_their_masks(vertical):
    x, y = nn.RandomFlip(vertical)(IMAGES, IMAGES[..., 0], RNG(1))
    same, mirrored = (
        (x == each).all((1, 2, 3)) for each in (IMAGES, np.flip(IMAGES, 2 - vertical))
    )
    assert (same ^ mirrored).all() and 70 < mirrored.sum() < 130 and (y == x[..., 0]).all()


def test_a_crop_is_any_window_of_the_padded_image():
    x, y = nn.RandomCrop(1)(IMAGES, np.arange(200), RNG(1))
    padded = np.pad(IMAGES, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    found = [(x == padded[:, i : i + 5, j : j + 6]).all((1, 2, 3)) for i, j in np.ndindex(3, 3)]
    assert (np.sum(found, 0) == 1).all() and np.any(found, 1).all() and list(y) == [*range(200)]


def test_mixup_blends_inputs_and_labels_alike_by_a_beta_distribution():
    x, y = nn.Mixup(2.0)(IMAGES, np.arange(200), RNG(1))
    assert x == pytest.approx(np.tensordot(y, IMAGES, 1)) and y.sum(1) == pytest.approx(1)
    assert y.diagonal().var() == pytest.approx(1 / (4 * (2 * 2.0 + 1)), rel=0.3)


def test_only_training_batches_are_transformed():
    y = np.arange(200) % 2
    x = np.eye(2)[y]
    result = train([Apply(lambda x, y: (x, 1 - y))], x, y, epochs=30, monitor="accuracy")
    assert result.history[-1]["train_accuracy"] == result.history[-1]["validation_accuracy"] == 0


def test_a_transform_in_place_trains_as_changed_data_does_and_leaves_the_data_alone():
    x, y = IMAGES.astype(np.float32), np.arange(200) % 3
    ours = train([Apply(lambda x, y: (np.negative(x, out=x), np.eye(3)[y]))], x, y)
    expected = [row["train_cost"] for row in train([], -x, y).history]
    assert [row["train_cost"] for row in ours.history] == pytest.approx(expected, rel=1e-5)
    assert (x == IMAGES.astype(np.float32)).all()


def test_each_step_draws_anew_and_the_tape_sees_each_batch():
    seen = []

    class Draw(nn.Transform):
        def __call__(self, x, y, rng):
            seen.append(rng.random())
            return x, y

    transforms = [Draw(), "RandomFlip", "RandomCrop", "Mixup"]
    runs = [train(transforms, batch_size=16, backend=nn.CPU(kernels=k)) for k in ("auto", "numpy")]
    assert len(set(seen)) == 20 and seen[:20] == seen[20:]
    assert runs[0].history[-1] == pytest.approx(runs[1].history[-1], rel=1e-4)


def test_a_graph_hands_over_dicts():
    a, b = RNG(0).normal(size=(2, 60, 1))
    seen = []
    note = Apply(lambda x, y: seen.append((x, y)) or (x, y))
    nodes = {name: nn.Node(["a", "b"], ["Concat", "Dense"]) for name in ("sign", "total")}
    data = nn.Arrays({"a": a, "b": b}, {"sign": (a > 0).ravel(), "total": a + b})
    model = nn.Graph(nodes, dict.fromkeys(nodes))
    nn.Train(data, model, 1, transforms=["Mixup", note], gradient_check=False).run()
    x, y = seen[0]
    assert y["total"] == pytest.approx(x["a"] + x["b"], abs=1e-5) and y["sign"].shape == (48, 2)


class OfLabels(nn.Cost):
    task = "classification"

    def fprop(self, outputs, targets):
        return -outputs[np.arange(len(targets)), targets]


IDS = {"x": RNG(0).integers(3, size=(20, 4)), "layers": [nn.Embedding(3, 2), "Flatten", "Dense"]}


@pytest.mark.parametrize(
    "transform, settings, message",
    [
        ("RandomFlip", {"x": IMAGES[:, 0, 0]}, r"transforms.0: RandomFlip takes images.*\(2,\)"),
        (nn.RandomCrop(5), {}, "RandomCrop needs a padding below the images' 5 pixels"),
        ("Mixup", IDS, "Mixup cannot blend the ids"),
        (Holder(nn.Mixup()), IDS, "Holder cannot blend the ids"),
        (Apply(lambda x, y: (np.log(-x), y)), {}, "Apply must give finite inputs, but gave nan"),
        ("Mixup", {"cost": OfLabels()}, "Mixup gives probabilities, and OfLabels takes labels"),
        (nn.Transform.__call__, {}, "transforms.0"),
        (Apply(lambda x, y: x), {}, r"Apply must return \(x, y\)"),
        (Apply(lambda x, y: (x[1:], y)), {}, "Apply must keep the inputs' shape"),
        (Apply(lambda x, y: (x, y + 5)), {}, "transforms: gave targets that do not fit"),
        (Apply(lambda x, y: 1 / 0), {}, "Apply failed: ZeroDivisionError"),
    ],
)
def test_what_cannot_work_is_refused_by_name(transform, settings, message):
    with pytest.raises(nn.NNFrameError, match=message):
        train([transform], **settings)
