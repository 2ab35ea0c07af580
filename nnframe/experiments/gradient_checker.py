"""The gradient check as an experiment of its own."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnframe.config import yaml_text
from nnframe.datasets.targets import filled
from nnframe.errors import NNFrameError, SettingError, within
from nnframe.experiments.base import Experiment, Folder, ModelExperiment, own_model, saved_settings
from nnframe.experiments.outputs import targets_for
from nnframe.experiments.settings import backend_of, preset_of, resolve, transforms_of
from nnframe.gradcheck.batches import random_batch
from nnframe.gradcheck.methods import Method
from nnframe.gradcheck.model_copy import isolated
from nnframe.gradcheck.points import ROWS
from nnframe.gradcheck.report import Report
from nnframe.layers.base import copy_of
from nnframe.layers.nodes import model_inputs
from nnframe.storage.run_directory import CONFIG, RunDirectory

NIN, NOUT = 10, 5  # For a model that neither a dataset nor `initialize` has given shapes.


@dataclass
class GradientChecker(ModelExperiment, Method, builtin=True):
    """Checks a model's gradients on a few rows, and leaves the model as it was.

    Without a dataset, the rows come from a `UniformRandom` one of the model's shapes. A model that
    is not initialized then gets 10 inputs.
    """

    _transformed = False  # `transfer` sets it. Transforms choose the default model for photos.
    _preset = None  # `transfer` sets it too.

    def run(self, out: Folder | None = None) -> Report:
        """Returns the report, whether or not it passed."""
        started, out = time.monotonic(), out or self.out
        directory = RunDirectory(Path(out)) if out else None
        if directory:
            directory.refuse_if_used()
        with isolated():
            ready, x, y = self._batch()
        assert ready.model
        backend, settings = ready.model.backend, saved_settings(ready) if directory else {}
        report = self.check(ready.model, x, y, ready.seed or 0)
        if directory:
            with directory:
                directory.refuse_if_used()
                directory.write(CONFIG, yaml_text.dump(settings))
                directory.write_result(
                    {
                        "status": "completed" if report.passed else "failed",
                        "kernels": backend.kernels_used,
                        "seconds": round(time.monotonic() - started, 3),
                        "gradient_check": report.to_dict(),
                    }
                )
        return report

    def transfer(self, experiment: Experiment) -> Self:
        """Takes another experiment's model and dataset, with its seed and its backend."""
        if not isinstance(experiment, ModelExperiment):
            raise NNFrameError(f"A {type(experiment).__name__} has no one model to check.")
        for name in "model", "dataset", "seed", "batch_size", "backend":
            setattr(self, name, getattr(experiment, name))
        self._transformed = bool(transforms_of(experiment))
        self._preset = preset_of(experiment)
        return self

    def _batch(self) -> tuple[Self, np.ndarray, Any]:
        """A copy whose model is built, and the rows to check it on."""
        ready = copy.copy(self)
        if model := own_model(self):
            ready.model = copy_of(model, weights=model.initialized)
        if self.dataset is not None:
            ready.dataset = copy.copy(self.dataset)
            ready = resolve(ready, self._preset, self._transformed)
            assert ready.model and ready.dataset
            data = ready.dataset.data
            train = data.rows["train"]
            rows = train[:ROWS] if len(train) else np.arange(len(data.y))[:ROWS]
            return ready, data.inputs(rows), filled(targets_for(ready.model, data)[rows])
        if not (model and ready.model):
            raise SettingError("GradientChecker needs the field 'model', or 'dataset', or both.")
        backend = backend_of(self)
        ready.seed = backend.rng_seed
        if not ready.model.initialized:
            with within("model"):
                nodes = getattr(ready.model, "nodes", None)
                shape = dict.fromkeys(model_inputs(nodes), NIN) if nodes else NIN
                ready.model.initialize(backend, shape, NOUT)
        return ready, *random_batch(ready.model, ready.seed)
