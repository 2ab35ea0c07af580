"""ResNets against PyTorch: tiny random ones, and a published one.

timm imports torchvision, of which PyPI has no build for PyTorch's CPU wheel. So `features` runs a
checkpoint by its tensors' names, and the last test holds it to timm wherever that is installed.
"""

import json

import numpy as np
import pytest

import nnframe as nn
from nnframe.export import save_onnx
from nnframe.gradcheck import check_model
from tests.pretrained.resnets import KINDS, OWN, TINY, write_resnet
from tests.pretrained.test_against_transformers import published

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.numpy")
F = torch.nn.functional

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def standardised(pixels, mean, std):
    return torch.tensor((pixels / 255 - mean) / std).permute(0, 3, 1, 2)


def features(tensors, x):
    t = {name: torch.tensor(tensor).double() for name, tensor in tensors.items()}

    def pair(x, conv, norm, stride=1):
        w = t[f"{conv}.weight"]
        x = F.conv2d(x, w, None, stride, w.shape[2] // 2, groups=x.shape[1] // w.shape[1])
        names = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(t[f"{norm}.{name}"] for name in names))

    if deep := "conv1.0.weight" in t:
        x = pair(pair(x, "conv1.0", "conv1.1", 2).relu(), "conv1.3", "conv1.4").relu()
    x = pair(x, "conv1.6", "bn1") if deep else pair(x, "conv1", "bn1", 2)
    x = F.max_pool2d(x.relu(), 3, 2, 1)
    for name in sorted({name[:8] for name in t if name.startswith("layer")}):
        stride = 2 if name.endswith("0") and name != "layer1.0" else 1
        count, h = 3 if f"{name}.conv3.weight" in t else 2, x
        for i in range(1, count + 1):
            h = pair(h, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == count - 1 else 1)
            h = h.relu() if i < count else h
        if f"{name}.downsample.2.weight" in t:
            x = F.avg_pool2d(x, stride, ceil_mode=True, count_include_pad=False)
            x = pair(x, f"{name}.downsample.1", f"{name}.downsample.2")
        elif f"{name}.downsample.0.weight" in t:
            x = pair(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + h).relu()
    return x.mean((2, 3)).numpy()


def built(name, *head, shape=(32, 32, 3), **options):
    model = nn.MLP([nn.Pretrained(name, **options), *head])
    model.initialize(None, shape)
    return model


def images(*shape):
    return np.random.default_rng(1).integers(256, size=(*shape, 3), dtype=np.uint8)


def assert_close(ours, expected):
    assert abs(ours - expected).max() < 1e-4 * abs(expected).max()


@pytest.mark.parametrize("architecture", KINDS)
def test_a_random_model_of_each_kind_on_images_of_any_size(architecture, tmp_path):
    tensors, model = write_resnet(tmp_path, architecture), built(tmp_path)
    for pixels in images(3, 32, 32), images(2, 75, 41), images(1, 1, 1):
        assert_close(model.predict(pixels), features(tensors, standardised(pixels, **OWN)))


def test_a_published_model():
    name, pixels = published("timm/resnet18.a1_in1k"), images(2, 224, 190)
    file = pytest.importorskip("huggingface_hub").hf_hub_download(name, "model.safetensors")
    expected = features(safetensors.load_file(file), standardised(pixels, **IMAGENET))
    assert_close(built(name).predict(pixels), expected)


def test_it_is_checked_fine_tuned_saved_and_exported(tmp_path):
    write_resnet(tmp_path, "resnet18d")
    model, x, y = built(tmp_path, nn.Dense(2)), images(8, 32, 32), np.arange(8) % 2
    model.cost, before = nn.CrossEntropy(), model.state_dict()
    report = check_model(model, x, y)
    assert report.passed, report
    costs = [model.minimize(x, y) for _ in range(10)]
    assert costs[-1] < costs[0] / 1.2
    same = {name for name, value in model.state_dict().items() if (value == before[name]).all()}
    assert same == {name for name in before if name.startswith("layers.0.layers.0.")}

    model.save(tmp_path / "tuned.safetensors")
    (tmp_path / "config.json").unlink()
    predictor, x = nn.load(tmp_path / "tuned.safetensors"), images(2, 50, 45)
    np.testing.assert_array_equal(predictor.models[0].predict(x), model.predict(x))
    runtime = pytest.importorskip("onnxruntime")
    save_onnx(predictor, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"x": x.astype(np.float32)})[1], predictor.predict_proba(x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "seresnet50"}, "architecture 'seresnet50', which is not supported"),
        ({"architecture": "resnet50_gn"}, "architecture 'resnet50_gn', which is not supported"),
        ({"global_pool": "max"}, "sets global_pool to 'max'"),
        ({"model_args": {"output_stride": 8}}, "sets output_stride to 8"),
        ({"model_args": {"cardinality": 2}}, "sets cardinality to 2"),
        ({"model_args": {"layers": [1, 0, 1, 1]}}, "bad config.json. layers"),
        ({"model_args": TINY | {"channels": [32, 9, 4, 4]}}, "has weights of shape"),
        ({"model_args": TINY | {"layers": [1, 1, 1, 1]}}, "layer2.1.* does not call for"),
        ({"pretrained_cfg": {"input_size": [1, 28, 28]}}, "sets input_size to"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(changes, message, tmp_path):
    write_resnet(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    with pytest.raises(nn.NNFrameError, match=message):
        built(tmp_path)


@pytest.mark.parametrize("shape", [(3, 32, 32), (32, 32, 1), (32, 32)])
def test_images_that_are_not_rgb_are_refused(shape, tmp_path):
    write_resnet(tmp_path)
    with pytest.raises(nn.NNFrameError, match=r"needs RGB images of shape \(height, width, 3\)"):
        built(tmp_path, shape=shape)


@pytest.mark.parametrize("architecture", KINDS)
def test_timm_agrees_with_the_reference(architecture, tmp_path):
    timm, tensors = pytest.importorskip("timm"), write_resnet(tmp_path, architecture)
    peer = timm.create_model(architecture, num_classes=0, **TINY, **KINDS[architecture][1])
    peer.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
    x = standardised(images(2, 75, 41), **OWN)
    assert_close(features(tensors, x), peer.double().eval()(x).detach().numpy())
