"""ResNet-18's features for 8 images of 224 x 224, against PyTorch and onnxruntime.

    python benchmarks/resnet.py [THREADS ...]

Every contender has the weights of timm/resnet18.a1_in1k, starts from pixels of 0 to 255, and must
give the same features. The peers get each BatchNorm folded into its convolution beforehand.
"""

import io
import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import Work, cores, print_table, race

MODEL, CALLS = "timm/resnet18.a1_in1k", 3
PIXELS = np.random.default_rng(0).integers(256, size=(8, 224, 224, 3)).astype(np.float32)


def timed(predict: Callable[[], np.ndarray], expected: np.ndarray, tolerance: float = 1e-4) -> Work:
    assert abs(predict() - expected).max() < tolerance * abs(expected).max()

    def work() -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            predict()
        return (time.perf_counter() - start) / CALLS

    return work


def nnframe_model(threads: int, matmul: str):
    import nnframe as nn

    model = nn.MLP([nn.Pretrained(MODEL)])
    model.initialize(nn.CPU(threads=threads, matmul=matmul), PIXELS.shape[1:])
    return model


def with_nnframe(threads: int, expected: np.ndarray, matmul: str = "float32") -> Work:
    predict = partial(nnframe_model(threads, matmul).predict, PIXELS)
    return timed(predict, expected, 1e-4 if matmul == "float32" else 5e-2)


def torch_model():
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch import nn

    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())["pretrained_cfg"]

    def folded(conv: str, norm: str, stride: int) -> nn.Conv2d:
        weights = tensors[f"{conv}.weight"]
        nout, nin, size, _ = weights.shape
        mean, variance, gain, bias = (
            tensors[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        layer = nn.Conv2d(nin, nout, size, stride, size // 2)
        layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
            weights, None, mean, variance, 1e-5, gain, bias
        )
        return layer

    class Standardise(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            for name in "mean", "std":
                self.register_buffer(name, 255 * torch.tensor(config[name])[:, None, None])

        def forward(self, pixels):
            return (pixels.permute(0, 3, 1, 2) - self.mean) / self.std

    class Block(nn.Module):
        def __init__(self, name: str) -> None:
            super().__init__()
            halves = f"{name}.downsample.0.weight" in tensors
            self.first = folded(f"{name}.conv1", f"{name}.bn1", 2 if halves else 1)
            self.second = folded(f"{name}.conv2", f"{name}.bn2", 1)
            self.shortcut = nn.Identity()
            if halves:
                self.shortcut = folded(f"{name}.downsample.0", f"{name}.downsample.1", 2)

        def forward(self, x):
            return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()

    model = nn.Sequential(
        *(Standardise(), folded("conv1", "bn1", 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(Block(f"layer{stage}.{block}") for stage in range(1, 5) for block in range(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    return model.eval().requires_grad_(False)


def with_torch(
    threads: int, expected: np.ndarray, compiled: bool = False, bfloat16: bool = False
) -> Work:
    import torch

    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    model = torch_model().to(dtype, memory_format=torch.channels_last)
    # Freezing lets the compiler pack the weights once, and fuse ReLU and the residual.
    model = torch.compile(model, options={"freezing": True}) if compiled else model

    @torch.no_grad()
    def predict() -> np.ndarray:
        return model(torch.from_numpy(PIXELS).to(dtype)).float().numpy()

    return timed(predict, expected, 1e-1 if bfloat16 else 1e-4)


def with_onnxruntime(threads: int, expected: np.ndarray, file: bytes) -> Work:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options)
    return timed(lambda: session.run(None, {"x": PIXELS})[0], expected)


def main() -> None:
    import torch

    from nnframe.backends import native

    model, pixels, file = torch_model(), torch.from_numpy(PIXELS), io.BytesIO()
    expected = model(pixels).numpy()
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs another package.
        torch.onnx.export(model, (pixels,), file, input_names=["x"], dynamo=False)
    contenders = {
        "nnframe": with_nnframe,
        "PyTorch": with_torch,
        "torch.compile": partial(with_torch, compiled=True),
        "onnxruntime": partial(with_onnxruntime, file=file.getvalue()),
    }
    peers = list(contenders)[1:]
    if native.can_run(native.instruction_set(), True):
        contenders["nnframe, bfloat16"] = partial(with_nnframe, matmul="bfloat16")
        contenders["torch.compile, bfloat16"] = partial(with_torch, compiled=True, bfloat16=True)
    else:
        print("This processor has no AVX512-BF16, so bfloat16 is left out.\n")
    rows = []
    for threads in map(int, sys.argv[1:]) if sys.argv[1:] else sorted({1, cores()}):
        scores = race({name: partial(each, threads, expected) for name, each in contenders.items()})
        speed_up = min(scores[name].seconds for name in peers) / scores["nnframe"].seconds
        times = [f"{score.seconds * 1e3:.0f}" for score in scores.values()]
        rows.append([threads, *times, f"{speed_up:.2f}"])
    print_table(["threads", *(f"{name}, ms" for name in contenders), "speed-up"], rows)


if __name__ == "__main__":
    main()
