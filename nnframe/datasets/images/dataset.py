"""A folder of photos as a dataset."""

import logging
from collections import Counter
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from nnframe.component import FolderOrName, NonNegativeFloat, PositiveFloat, internal
from nnframe.costs import Task
from nnframe.datasets.base import Dataset
from nnframe.datasets.data import Data
from nnframe.datasets.images.encoder import ImageEncoder, Side
from nnframe.datasets.images.files import pillow
from nnframe.datasets.images.folders import as_text, contents, labelled_files, split_folders
from nnframe.datasets.images.rows import read_rows
from nnframe.datasets.table.target import class_weights
from nnframe.datasets.targets import Classes, as_given
from nnframe.errors import NNFrameError, SettingError, suggest, warn
from nnframe.hub import Repository
from nnframe.pretrained import Pretrained
from nnframe.pretrained.frozen import FrozenModel
from nnframe.pretrained.source import Source
from nnframe.pretrained.weights import Weights
from nnframe.text import count, some

log = logging.getLogger("nnframe")

# The defaults of `size` and `scale`, for a pretrained model and for any other.
PRETRAINED, OTHER = {"size": 224, "scale": 1.0}, {"size": 64, "scale": 1 / 255}
FROM_SCRATCH = "To train a small net from scratch instead, set dataset.image_model=false."


@dataclass
class Images(Dataset, builtin=True):
    """Photos in a folder that has a sub-folder for each class. It needs Pillow.

    A row is the central square of a photo, in RGB, of shape (size, size, 3).

    Attributes:
        path: The folder. It may instead hold such folders called `train`, and `val` or `test`.
        test_path: A separate folder of test photos, in place of `test_pct`.
        image_model: The Hugging Face name, or the folder, of a pretrained ResNet. A row is then its
            features, which are computed once. The default model sets it, unless it is false.
        size: The side of a square, in pixels: by default 224 for a pretrained model, or else 64.
        scale: Multiplies the pixels, which run from 0 to 255: by default 1 for a pretrained
            model, or else 1 / 255.
        class_weights: `balanced`, which makes every class count alike, or a weight by label.
    """

    path: Path
    _: KW_ONLY
    test_path: Path | None = None
    image_model: Literal[False] | FolderOrName | None = None
    size: Side | None = None
    scale: PositiveFloat | None = None
    class_weights: Literal["balanced"] | dict[Any, NonNegativeFloat] | None = None

    # An experiment sets this to the layer of its model that takes the pixels, if there is one.
    pretrained_layer = cast(Pretrained | None, None)

    @internal
    def fetch(self, name: str) -> Pretrained:
        """The layer for a pretrained ResNet. Nothing is downloaded for a mistyped folder."""
        pillow()
        contents(self.path)
        try:
            repository = Repository(name)
            if not (repository.folder or repository.is_at_hand("model.safetensors")):
                log.warning(f"Downloading the pretrained model {name} from Hugging Face, once.")
            if (source := Source(name, None, None)).family.reads_text:
                raise NNFrameError(f"{name} takes text, and not images. Name a ResNet from timm.")
            Weights(source.repository)  # This downloads them.
        except NNFrameError as error:
            problem = f"{str(error).rstrip('.')}. {FROM_SCRATCH}"
            raise SettingError(problem, ("image_model",)) from error
        return Pretrained(name, source.repository.revision)

    def _prepare(self, task: Task | None) -> Data:
        if isinstance(task, dict):
            raise SettingError(f"Images has one target, the class, and not {list(task)}.")
        learned, held = split_folders(self.path, self.test_path)
        if held and self.test_pct not in (0, Images.test_pct):
            problem = f"plays no part, since the test photos are in {held}. Leave it out."
            raise SettingError(problem, ("test_pct",))
        trained = {file: name for each in learned for file, name in labelled_files(each).items()}
        tested = labelled_files(held) if held else {}
        if {file.absolute() for file in tested} & {file.absolute() for file in trained}:
            raise SettingError("lies within path. Move it out, or call it test.", ("test_path",))
        _labels(self.path, trained, tested)  # What is wrong already is refused before the reading.
        encoder = self._encoder()
        files, x, digests = read_rows([*trained, *tested], encoder)
        trained, tested = ({f: each[f] for f in files if f in each} for each in (trained, tested))
        if held and not tested:
            raise NNFrameError(f"{held} holds no photo that can be read. Check the path.")

        target = self._target(_labels(self.path, trained, tested))
        index = {label: i for i, label in enumerate(target.labels)}
        y = np.array([index[label] for label in (trained | tested).values()])
        sizes = [f"{name} ({n:,})" for name, n in sorted(Counter(trained.values()).items())]
        log.info(f"The classes are {some(sizes, 10)}.")
        splitter = self._splitter(len(trained), len(tested) or None, y)
        data = Photos(x, y, encoder, target, splitter, splitter.plan(), digests=digests)
        data.files, data.root = files, self.path
        data.scale, data.read_ids = None if encoder.frozen else encoder.scale, data.file_column
        if self.class_weights is not None:
            data.class_weights = class_weights(self.class_weights, target, y[data.rows["train"]])
            data.balanced = self.class_weights == "balanced"
        _warn_of_copies(data)
        return data

    def _encoder(self) -> ImageEncoder:
        own = {name: value for name in ("size", "scale") if (value := getattr(self, name))}
        if self._inherited and isinstance(saved := self._inherited[0], ImageEncoder):
            image_model = saved.frozen.model if saved.frozen else False
            for name, value in ("scale", saved.scale), ("image_model", image_model):
                if getattr(self, name) not in (None, value):
                    problem = f"differs from the {value} of the model in init_from. Leave it out."
                    raise SettingError(problem, (name,))
            return replace(saved, **own)
        usual: Any = PRETRAINED if self.image_model or self.pretrained_layer else OTHER
        encoder = ImageEncoder(**usual | own)
        if self.image_model:
            shape = encoder.size, encoder.size, 3
            encoder.frozen = FrozenModel.of(self.fetch(self.image_model), shape, self.backend)
        return encoder

    def _target(self, labels: list[Any]) -> Classes:
        """The model in `init_from` keeps its outputs, unless there are new classes."""
        saved = as_given(self._inherited[1]) if self._inherited else None
        if isinstance(saved, Classes) and set(labels) <= set(saved.labels):
            labels = list(saved.labels)
        return Classes(labels)


@dataclass
class Photos(Data):
    """It knows each row's file, and a hash of what the row was made from."""

    files: list[Path] = field(default_factory=list)
    root: Path = Path()
    digests: Any = None

    def name(self, row: int) -> str:
        """The path within the dataset's folder, or for a separate test photo the whole path."""
        file = self.files[row]
        return as_text(file.relative_to(self.root) if file.is_relative_to(self.root) else file)

    def file_column(self, rows: np.ndarray) -> dict[str, list[str]]:
        return {"file": list(map(self.name, rows))}

    def fingerprint(self) -> dict[str, str]:
        """It leaves out the features, whose last bits depend on the kernels."""
        return Data.fingerprint(replace(self, x=self.digests))


def _labels(path: Path, trained: dict[Path, str], tested: dict[Path, str]) -> list[str]:
    if len(labels := set(trained.values())) < 2:
        found, remedy = "none", "Check the path."
        for label in labels:
            found, remedy = f"only {label!r}", "If the classes are in that one, name it instead."
        raise NNFrameError(
            f"{path} needs a sub-folder for each of two classes or more, but {found} has a photo "
            f"that can be read. {remedy}"
        )
    for file, label in tested.items():
        if label not in labels:
            raise NNFrameError(
                f"{file} is a test photo of the class {label!r}, which has no training photo. "
                f"Rename or remove its folder. {suggest(label, sorted(labels))}"
            )
    return sorted(labels)


def _warn_of_copies(data: Photos) -> None:
    """An ensemble's members validate on other rows, so copies in any split may spoil a score."""
    rows = np.concatenate(list(data.rows.values()))
    _, first, same = np.unique(data.digests[rows], return_index=True, return_inverse=True)
    pairs = [(row, rows[first[i]]) for row, i in zip(rows, same, strict=True)]
    if copies := [f"{data.name(row)} (of {data.name(old)})" for row, old in pairs if row != old]:
        warn(
            f"The photos include {count(len(copies), 'duplicate')}, which can make the scores too "
            f"good. Remove {some(copies)}."
        )
