"""The layer for a bag of weighted ids, such as the n-grams of a text."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops.columns import MAX_BAG_IDS
from nnframe.component import Count, Fraction, Range
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Initializer
from nnframe.layers.base import OpLayer
from nnframe.layers.calls import Context, Forward
from nnframe.layers.columns import keep_inputs_exact, row_width
from nnframe.layers.simple import drop_out

__all__ = ["BagEmbedding"]


@dataclass
class BagEmbedding(OpLayer, builtin=True):
    """A `Dense` without a bias, on a sparse row of length 1. It takes a bag of weighted ids.

        entry = 128 * id + weight, with a whole weight from 0 to 127
        output = sum(weight * weights[id]) / sqrt(sum(weight**2))

    An entry is rounded. One that is 0, or whose id is out of range, counts for nothing. A `Table`
    with `embed` gives each text as such a bag.

    Attributes:
        size: The number of rows in `weights`: ids run from 0 to size - 1.
        nout: The number of outputs. By default, as many as the targets need.
        dropout: The chance that an entry is left out in training.
        initializer: For `weights`.
    """

    size: Annotated[int, Range(1, MAX_BAG_IDS, "[]")]
    nout: Count | None = None
    _: KW_ONLY
    dropout: Fraction = 0.0
    initializer: Initializer = field(default_factory=Constant)

    def build(self, shape: Shape) -> Shape:
        row_width(shape)
        if not (nout := self.nout or self.built_layer.context.nout):
            raise NNFrameError("needs nout, since there are no targets to tell it from.")
        self.weights = self._draw("weights", self.initializer, (self.size, nout))
        keep_inputs_exact(self)
        return (nout,)

    def forward(self, x: np.ndarray, train: bool, context: Context) -> Forward:
        ops, ids, shares = context.ops, context.empty(x.shape, np.int64), context.empty(x.shape)
        ops.unpack_bags(context.floats(x), self.size, ids, shares)
        shares, _ = drop_out(self, shares, self.dropout if train else 0.0, context)
        y = context.empty((len(x), *self.output_shape))
        ops.embed_bags(ids, shares, self.weights.array, y)

        def backward(dy: np.ndarray, input_grad: bool) -> None:
            if (dw := context.gradient(self.weights)) is not None:
                ops.embed_bags_grad(ids, shares, dy, dw)

        return y, backward
