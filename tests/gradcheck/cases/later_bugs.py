"""Bugs of other kinds than those that the check was designed around."""

import numpy as np

from nnframe import Cost, Dense, Layer

from . import layers as own
from .bugs import cost, planted
from .case import STEPS


class UnbiasedVariance(Layer):
    """Layer normalisation whose fprop divides by n - 1, and whose bprop by n."""

    def fprop(self, x, train):
        self.std = np.sqrt(x.var(axis=1, ddof=1, keepdims=True) + 1e-5)
        self.y = (x - x.mean(axis=1, keepdims=True)) / self.std
        return self.y

    def bprop(self, dy):
        along = (dy * self.y).mean(axis=1, keepdims=True)
        return (dy - dy.mean(axis=1, keepdims=True) - self.y * along) / self.std


class DiagonalOnly(own.Softmax):
    def bprop(self, dy):
        return dy * self.y * (1 - self.y)


class KeysNotScaled(own.Softmax):
    """Self-attention that forgets 1 / sqrt(d) on the way back to the keys."""

    def fprop(self, x, train):
        self.x, self.scale = x, x.shape[2] ** -0.5
        return super().fprop(x @ x.mT * self.scale, train) @ x

    def bprop(self, dy):
        dscores = super().bprop(dy @ self.x.mT)
        return self.y.mT @ dy + dscores @ self.x * self.scale + dscores.mT @ self.x


class NoChainRule(Layer):
    """A gain kept as its logarithm. The gradient is right at the start, where the gain is 1."""

    def build(self, shape):
        self.log_gain = self.param("log_gain", np.zeros(shape))

    def fprop(self, x, train):
        self.x = x
        return x * np.exp(self.log_gain.value)

    def bprop(self, dy):
        self.log_gain.grad = (dy * self.x).sum(axis=0)
        return dy * np.exp(self.log_gain.value)


class WindowsOverwrite(Layer):
    """The mean of windows of 3 with a stride of 2."""

    def build(self, shape):
        self.starts = range(0, shape[0] - 2, 2)
        return (len(self.starts),)

    def fprop(self, x, train):
        return np.stack([x[:, start : start + 3].mean(axis=1) for start in self.starts], axis=1)

    def bprop(self, dy):
        dx = np.zeros((len(dy), *self.input_shape))
        for i, start in enumerate(self.starts):
            dx[:, start : start + 3] = dy[:, i, None] / 3
        return dx


class NotInverted(Layer):
    order = [1, 0, 2, 4, 5, 3]

    def fprop(self, x, train):
        return x[:, self.order]

    def bprop(self, dy):
        return dy[:, self.order]


class PaddingCounted(Layer):
    """The mean of the steps that are not padding. Right wherever there is none."""

    def build(self, shape):
        return shape[1:]

    def fprop(self, x, train):
        self.real = x.any(axis=2, keepdims=True)
        return x.sum(axis=1) / np.maximum(self.real.sum(axis=1), 1)

    def bprop(self, dy):
        return dy[:, None] * self.real / self.real.shape[1]


class ClipLeftIn(own.Linear):
    def bprop(self, dy):
        return super().bprop(np.clip(dy, -10, 10))


class ChildRunTwice(Layer):
    """It runs its child twice, but goes back through only the second call."""

    def build(self, shape):
        self.inner = self.child("inner", Dense(shape[0]), shape)

    def fprop(self, x, train):
        return self.inner.fprop(self.inner.fprop(x, train), train)

    def bprop(self, dy):
        return self.inner.bprop(dy)


class FocusHeldFixed(Cost):
    """The focal loss, with no derivative of its factor (1 - p)²."""

    task = "binary"

    def fprop(self, outputs, targets):
        self.p, self.targets = own.sigmoid(outputs), targets
        self.focus = (self.p - targets) ** 2
        return (self.focus * (np.logaddexp(0, outputs) - targets * outputs)).sum(axis=1)

    def bprop(self, dloss):
        return dloss[:, None] * self.focus * (self.p - self.targets)


LATER_BUGS = {
    "LayerNorm: n for n - 1": planted(UnbiasedVariance()),
    "softmax: the diagonal only": planted(DiagonalOnly()),
    "attention: keys not scaled": planted(KeysNotScaled(), STEPS),
    "log gain: no chain rule": planted(NoChainRule()),
    "pooling: windows overwrite": planted(WindowsOverwrite()),
    "permutation: not inverted": planted(NotInverted()),
    "masked mean: padding counted": planted(PaddingCounted(), STEPS),
    "dense: dy clipped": planted(ClipLeftIn()),
    "container: a child run twice, with one bprop": planted(ChildRunTwice()),
    "cost: the focal factor held fixed": cost(FocusHeldFixed),
}
