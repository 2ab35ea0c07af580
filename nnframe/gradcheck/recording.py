"""One forward pass of a model's copy, which notes what each layer is given."""

import contextlib
from collections.abc import Callable
from functools import partial

import numpy as np

from nnframe.component import is_builtin
from nnframe.errors import NNFrameError
from nnframe.gradcheck.twin import LARGE, Twin
from nnframe.layers.base import Layer
from nnframe.parameter import SparseRows


class Recording:
    """
    Attributes:
        inputs: By the layer's path, and the model's outputs under `cost`. A layer has none if one
            before it failed.
        tables: The rows that the batch uses of each large parameter with a sparse gradient.
        refusal: What a built-in layer said about its input, if it refused it.
    """

    def __init__(self, root: Layer, x: np.ndarray) -> None:
        self.inputs: dict[str, np.ndarray] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.refusal: NNFrameError | None = None
        self._failed = False
        twin = Twin(root, root._site.backend, tables=None)
        for layer in twin.layers.values():
            vars(layer)["fprop"] = partial(self._fprop, layer, layer.fprop)
        # What goes wrong here goes wrong again when that layer is checked, and is reported then.
        with contextlib.suppress(Exception):
            self._note("cost", twin.root.fprop(x, True))
        for path, layer in twin.layers.items():
            if path in self.inputs and any(p.size > LARGE for p in layer._params.values()):
                with contextlib.suppress(Exception):
                    self._find_tables(layer, self.inputs[path])
        twin.release()

    def _fprop(
        self, layer: Layer, fprop: Callable[..., np.ndarray], x: np.ndarray, train: bool
    ) -> np.ndarray:
        self._note(layer.path, x)
        try:
            return fprop(x, train)
        except Exception as error:
            if not self._failed and isinstance(error, NNFrameError) and is_builtin(type(layer)):
                self.refusal = error
            self._failed = True
            raise

    def _note(self, path: str, x: np.ndarray) -> None:
        if len(x) and np.isfinite(x).all():
            self.inputs.setdefault(path, np.array(x))

    def _find_tables(self, layer: Layer, x: np.ndarray) -> None:
        layer.bprop(np.ones(layer.fprop(x, True).shape, layer._dtype))
        for p in layer._params.values():
            if p.size > LARGE and isinstance(p.grad, SparseRows):
                # The ids too, in case the fault is that the gradient leaves some of them out.
                ids = x[(x >= 0) & (x < p.shape[0])].astype(np.int64)
                self.tables[p.name] = np.union1d(p.grad.indices, ids)
