"""Writes tiny ResNets with random weights, as timm publishes its own."""

import json

import numpy as np
from safetensors.numpy import save_file

OWN = {"mean": [0.3, 0.5, 0.4], "std": [0.5, 0.2, 0.3]}
TINY = {"layers": [1, 2, 1, 1], "channels": [32, 8, 4, 4]}
# Each has its stem's widths, its other arguments, and the inner width of a bottleneck for a plane.
KINDS = {
    "resnet18": ([64], {}, None),
    "resnet18d": ([4, 4, 8], {"stem_width": 4}, None),
    "resnet26t": ([6, 8, 16], {"stem_width": 8}, 1),
    "wide_resnet50_2": ([64], {}, 2),
    "resnext50_32x4d": ([64], {"cardinality": 2, "base_width": 32}, 1),
}


def write_resnet(folder, architecture="resnet18", **changes):
    folder.mkdir(exist_ok=True)
    stem, arguments, factor = KINDS[architecture]
    rng, tensors = np.random.default_rng(0), {}

    def add(conv, norm, nin, nout, size):
        tensors[f"{conv}.weight"] = rng.normal(0, 1.4 / size / nin**0.5, (nout, nin, size, size))
        for name in "weight", "bias", "running_mean", "running_var":
            low = 0.5 if name in ("weight", "running_var") else -0.3
            tensors[f"{norm}.{name}"] = rng.uniform(low, low + 0.8, nout)
        return nout

    nin, names = 3, [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
    for pair, nout in zip(names if stem[1:] else [("conv1", "bn1")], stem, strict=True):
        nin = add(*pair, nin, nout, 3 if stem[1:] else 7)
    for stage, (count, planes) in enumerate(zip(*TINY.values(), strict=True)):
        for block in range(count):
            name, shapes = f"layer{stage + 1}.{block}", [(nin, planes, 3), (planes, planes, 3)]
            if factor:
                width, groups = factor * planes, arguments.get("cardinality", 1)
                shapes = [(nin, width, 1), (width // groups, width, 3), (width, 4 * planes, 1)]
            for i, shape in enumerate(shapes, 1):
                nout = add(f"{name}.conv{i}", f"{name}.bn{i}", *shape)
            if nin != nout or (stage and not block):
                add(*(f"{name}.downsample.{i + bool(stem[1:])}" for i in range(2)), nin, nout, 1)
            nin = nout
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {"architecture": architecture, "model_args": TINY | arguments, "pretrained_cfg": OWN}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return tensors
