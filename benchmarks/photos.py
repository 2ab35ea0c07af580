"""`nnframe fit` on folders of photos, against a frozen ResNet-18 in PyTorch under a linear model.

    python benchmarks/photos.py FOLDER ... [SETTING=VALUE ...]

Each folder holds `train` and `val`. Each contender is timed once, as a whole process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table

SIDE, CROP = 224, 0.95  # These are in the config of timm/resnet18.a1_in1k.


def probe(folder: Path) -> dict[str, float]:
    import numpy as np
    import torch
    from PIL import Image, ImageOps
    from resnet import torch_model
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    model = torch_model().to(memory_format=torch.channels_last)

    def pixels(file: Path) -> np.ndarray:
        image = Image.open(file).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        return np.asarray(ImageOps.fit(image, (SIDE, SIDE), bleed=(1 - CROP) / 2), np.float32)

    def read(split: str) -> tuple[np.ndarray, list[str]]:
        files = sorted(folder.glob(f"{split}/*/*"))
        batches = (np.stack([*map(pixels, files[i : i + 8])]) for i in range(0, len(files), 8))
        x = np.concatenate([model(torch.from_numpy(batch)).numpy() for batch in batches])
        return x, [file.parent.name for file in files]

    linear, (x, y) = LogisticRegression(max_iter=1000).fit(*read("train")), read("val")
    return {"accuracy": linear.score(x, y), "log_loss": log_loss(y, linear.predict_proba(x))}


def timed(*arguments: object) -> list[str]:
    """The seconds, CPU seconds and peak megabytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    costs = time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6
    return [f"{each:.0f}" for each in costs]


def compare(folder: str, settings: list[str]):
    with tempfile.TemporaryDirectory() as out:
        contenders = {
            "nnframe": ["-m", "nnframe", "fit", folder, *settings, "--quiet", "--out", out],
            "PyTorch": [__file__, "--probe", folder, out],
        }
        for name, arguments in contenders.items():
            costs = timed(*arguments)
            scores = json.loads(Path(out, "result.json").read_text())["metrics"]["test"]
            yield folder, name, f"{scores['accuracy']:.3f}", f"{scores['log_loss']:.3f}", *costs


if __name__ == "__main__":
    if sys.argv[1] == "--probe":
        result = {"metrics": {"test": probe(Path(sys.argv[2]))}}
        Path(sys.argv[3], "result.json").write_text(json.dumps(result))
    else:
        settings = [each for each in sys.argv[1:] if "=" in each]
        folders = [each for each in sys.argv[1:] if "=" not in each]
        header = "photos", "", "accuracy", "log loss", "seconds", "CPU seconds", "MB"
        print_table(header, (row for folder in folders for row in compare(folder, settings)))
