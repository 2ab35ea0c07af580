"""`init_from`: starting a run from a saved model's weights and preprocessing."""

import logging
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nnframe.component.convert import components, plain_config
from nnframe.component.fields import BUILTINS
from nnframe.config.document import Document, flatten
from nnframe.datasets.data import Data
from nnframe.datasets.splits import SplitPlan
from nnframe.errors import NNFrameError, SettingError, warn
from nnframe.model.base import Model
from nnframe.model.file import users_types
from nnframe.model.state import Tensors, holders
from nnframe.predictor import ModelFile
from nnframe.storage.run_directory import CONFIG, RunDirectory
from nnframe.text import some

log = logging.getLogger("nnframe")


class SavedModel(ModelFile):
    """What `init_from` names. None of its layers is built, so their classes are not needed."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.content = self.read_content()

    def model(self) -> Model:
        """Its settings. Only its run's config.yaml, which is trusted as code, finds own classes."""
        classes: list[type] = []
        if names := [config["type"] for config in users_types(self.content.model)]:
            if not (file := self.path.with_name(CONFIG)).exists():
                problem = f"uses {some(names)}. Name its run directory, or give the model too."
                raise SettingError(problem, ("init_from",))
            document = Document.read(file)
            with document.located():
                parts = components(document.component(document.data["model"], Model, ("model",)))
            classes = list(map(type, parts))
        return Model.from_config(self.content.model, classes)

    def start(self, models: list[Model]) -> None:
        """Gives each model the weights that fit it, and logs which those are."""
        for i, model in enumerate(models):
            saved, own = self.weights(i % len(self.content.seeds)), holders(model.root)
            ours = _layers(own, plain_config(model))
            taken: Tensors = {}
            sources, used = {}, set()
            for path, source in _match(ours, _layers(saved, self.content.model)).items():
                for name in ours[path].tensors:
                    array = saved.get(f"{source}.{name}")
                    if array is not None and array.shape == own[f"{path}.{name}"].value.shape:
                        taken[f"{path}.{name}"], sources[path] = array, source
                        used.add(f"{source}.{name}".rpartition(".")[0])
            if not taken:
                problem = "none of that model's weights fits this one. Use the same layers."
                raise SettingError(problem, ("init_from",))
            left = model.load_state_dict(taken, strict=False)
        pairs = [path if path == old else f"{path} from {old}" for path, old in sources.items()]
        log.info(f"init_from gives {', '.join(pairs)}.")
        if left:
            log.info(f"init_from has nothing that fits {', '.join(left)}: these start afresh.")
        if unused := sorted({name.rpartition(".")[0] for name in saved} - used):
            log.info(f"init_from leaves out the saved {', '.join(unused)}.")

    def warn_of_seen_rows(self, data: Data, plan: SplitPlan) -> None:
        """A model that trained on these very rows makes their scores too good."""
        with suppress(NNFrameError, KeyError):
            result = RunDirectory(self.path.parent).read_result()
            hashes, rows = data.fingerprint(), sum(map(len, data.rows.values()))
            same_data = result["hashes"]["data"] == hashes["data"]
            same_data |= result.get("refit", False) and sum(result["rows"].values()) == rows
            other_splits = result["hashes"]["splits"] != hashes["splits"]
            if len(plan.members) != (saved := len(self.content.seeds)):  # Their folds may differ.
                other_splits |= plan.out_of_fold or data.splitter.plan(saved).out_of_fold
            if same_data and (result.get("refit") or other_splits):
                warn(
                    "The model in init_from seems to have trained on rows that this run scores, "
                    "so the scores are too good. Start from a run with the same split, the same "
                    "ensemble and refit=false, or score other rows with test_path."
                )


class Weighted(NamedTuple):
    """A layer that has weights."""

    name: str | None
    type: str | None  # It is None for a user's class, which may stand in for any other.
    tensors: set[str]

    def is_like(self, other: "Weighted") -> bool:
        if self.type and other.type:
            return self.type == other.type
        return self.tensors ^ other.tensors <= {"bias"}


Layers = dict[str, Weighted]  # The key is the path.


def _layers(tensors: dict[str, Any], config: dict[str, Any]) -> Layers:
    """The layers that have weights, first to last. Those of a graph follow its `nodes`."""
    settings, names = flatten(config), defaultdict(set)
    nodes = [f"nodes.{name}.layers." for name in config.get("nodes", ())]

    def place(tensor: str) -> tuple[int, str]:
        node = next((i for i, prefix in enumerate(nodes) if tensor.startswith(prefix)), 0)
        return node, re.sub(r"\d+", lambda n: n[0].zfill(9), tensor)

    for tensor in sorted(tensors, key=place):
        path = owner = tensor.rpartition(".")[0]
        while owner and f"{owner}.type" not in settings:
            owner = owner.rpartition(".")[0]
        if owner and settings[f"{owner}.type"] in BUILTINS:  # A Transformer's blocks go with it.
            path = owner
        names[path].add(tensor.removeprefix(f"{path}."))
    kinds = {path: kind for path in names if (kind := settings.get(f"{path}.type")) in BUILTINS}
    return {p: Weighted(settings.get(f"{p}.name"), kinds.get(p), own) for p, own in names.items()}


def _match(ours: Layers, theirs: Layers) -> dict[str, str]:
    """Pairs layers by a name that is unique, and the rest in order among those of their kind.

    A graph's nodes have no order. So between two graphs the rest must be in nodes of one name.
    """
    counts = [Counter(layer.name for layer in layers.values()) for layers in (ours, theirs)]
    by_name = {n: p for p, (n, *_) in theirs.items() if n and counts[0][n] == counts[1][n] == 1}
    pairs = {path: by_name[layer.name] for path, layer in ours.items() if layer.name in by_name}
    for path, layer in ours.items():
        alike = (p for p in theirs if theirs[p].is_like(layer) and _may_pair(path, p))
        if path not in pairs and (free := [p for p in alike if p not in pairs.values()]):
            pairs[path] = free[0]
    return {path: pairs[path] for path in ours if path in pairs}


def _may_pair(*paths: str) -> bool:
    return len({path.partition(".layers.")[0] for path in paths if path.startswith("nodes.")}) < 2
