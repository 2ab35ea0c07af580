"""The fully connected layer."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from nnframe.backends.memory import Shape
from nnframe.backends.numpy_ops import activations
from nnframe.component import Count
from nnframe.errors import NNFrameError
from nnframe.initializers import Constant, Initializer, default_for
from nnframe.layers.base import Layer


@dataclass
class Dense(Layer, builtin=True):
    """activation(x @ weights + bias), over the last axis: a sequence gets it at every step.

    Attributes:
        nout: The number of outputs. By default, as many as the targets need.
        activation: The function that follows, if any.
        initializer: For `weights`. By default He for ReLU and its relatives, LeCun for SELU, and
            Glorot otherwise.
        bias_initializer: For `bias`.
        use_bias: Whether there is a bias.
        scale_by_fan_in: Whether x @ weights is divided by the root of the number of inputs.
    """

    nout: Count | None = None
    activation: activations.Name | None = None
    _: KW_ONLY
    initializer: Initializer | None = None
    bias_initializer: Initializer = field(default_factory=Constant)
    use_bias: bool = True
    scale_by_fan_in: bool = False

    _only_ops = True

    def build(self, shape: Shape) -> Shape:
        nout = self.nout or self._site.nout
        if nout is None:
            raise NNFrameError("needs nout, since there are no targets to tell it from.")
        if not shape:
            raise NNFrameError("needs samples of at least one axis, got shape (). Add Flatten.")
        if len(shape) > 2:
            raise NNFrameError(
                f"needs samples of shape (features,) or (steps, features), got {shape}. "
                "Add Flatten before it or, to treat each pixel alone, use Conv2D with size 1."
            )
        initializer = self.initializer or default_for(self.activation)
        self.weights = self._draw("weights", initializer, (shape[-1], nout))
        self.bias = self._draw("bias", self.bias_initializer, (nout,)) if self.use_bias else None
        self._scale = shape[-1] ** -0.5 if self.scale_by_fan_in else 1.0
        self._code = activations.CODES[self.activation or "linear"]
        self._keeps_z = activations.BY_CODE[self._code].needs_input
        output_shape = (*shape[:-1], nout)
        self._z, self._y, self._dz = (self._buffer(output_shape) for _ in range(3))
        self._dx = self._buffer(shape)
        return output_shape

    def fprop(self, x: np.ndarray, train: bool) -> np.ndarray:
        x = self._x = np.ascontiguousarray(x, self._dtype)
        y = self._y[len(x)]
        z = self._z[len(x)] if self._keeps_z else None
        bias = self.bias._data if self.bias else None
        self._ops.dense(x, self.weights._data, bias, self._code, self._scale, z, y)
        self._saved = y if z is None else z
        return y

    def bprop(self, dy: np.ndarray) -> np.ndarray | None:
        dz = dy
        if self._code:
            dz = self._dz[len(dy)]
            self._ops.activate_grad(self._saved, dy, self._code, dz)
        dw = self.weights._grad_buffer()
        db = self.bias._grad_buffer() if self.bias else None
        dx = self._dx[len(dy)] if self.needs_input_grad else None
        self._ops.dense_grad(self._x, self.weights._data, dz, self._scale, dw, db, dx)
        return dx
