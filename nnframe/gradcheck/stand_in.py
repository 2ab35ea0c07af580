"""A small stand-in for a large transformer or pretrained model, whose check would take minutes.

A transformer's blocks run the same built-in code, and so do its steps. So the stand-in has the
first block of each, and short samples.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from nnframe.errors import NNFrameError
from nnframe.gradcheck.model_copy import LARGE
from nnframe.gradcheck.report import Row
from nnframe.layers import Transformer
from nnframe.layers.base import copy_of
from nnframe.layers.built import BuildContext, length_axes
from nnframe.model import MLP
from nnframe.model.base import Model
from nnframe.model.state import holders
from nnframe.pretrained import Pretrained

WEIGHTS = 2**21  # A layer with more than these is large.
STEPS, PIXELS = 4, 48


def stand_in(model: Model, x: Any, y: Any) -> tuple[Model, Any, Any]:
    """The model and the batch to check. Unless the model is large, they are those given."""
    layers = list(model.root.walk())
    stacks = [built for built in layers if isinstance(built.layer, Pretrained | Transformer)]
    if all(sum(p.size for p in built.parameters) <= WEIGHTS for built in stacks):
        return model, x, y
    if any(built.handwritten for built in stacks):  # A user's code may treat the blocks unequally.
        return model, x, y
    if isinstance(model, MLP) and x is not None and all(built.any_length for built in layers):
        axes = length_axes(model.input_shape, model.root.takes_ids)
        if axes == 1:
            x, y = _real_steps_first(x, y, per_step=model.output_shape[:-1] == x.shape[1:2])
        short = x[(slice(None), *[slice(STEPS if axes == 1 else PIXELS)] * axes)].copy()
        with suppress(NNFrameError):  # A convolution may need more.
            small = _shallow(model, short.shape[1:])
            if small.output_shape == model.output_shape:
                return small, short, y
            if y is None or y.shape[1:2] == model.output_shape[:1]:
                cut = (slice(None), *map(slice, small.output_shape))
                return small, short, y if y is None else y[cut[: y.ndim]].copy()
    return _shallow(model, model.input_shape), x, y


def _real_steps_first(x: np.ndarray, y: Any, per_step: bool) -> tuple[np.ndarray, Any]:
    """Padding is the same in every row, so the steps that vary most are real."""
    order = np.argsort([-len(np.unique(step)) for step in x.swapaxes(0, 1)], kind="stable")
    return x[:, order], y[:, order] if per_step and np.shape(y)[1:2] == order.shape else y


def left_out(model: Model, small: Model) -> list[Row]:
    """The report's rows for what the stand-in lacks."""
    return [
        Row(built.path, "Transformer", "later blocks", "skipped", None, "they repeat the first")
        for built in model.root.walk()
        if small is not model and isinstance(built.layer, Transformer) and built.layer.depth > 1
    ]


def _shallow(model: Model, shape: Any) -> Model:
    own, small = model.root.context, copy_of(model)
    context = BuildContext(own.backend, own.nout, own.rank, draw_limit=LARGE, max_depth=1)
    context.columns, context.blueprints, context.device = own.columns, own.blueprints, own.device
    small.build(context, shape)
    originals = holders(model.root)
    for name, holder in holders(small.root).items():  # Learned positions may have fewer rows.
        holder.value = np.asarray(originals[name].value[tuple(map(slice, holder.array.shape))])
    for parameter in small.parameters():
        original: Any = originals[parameter.name]
        parameter.trainable, parameter.constraint = original.trainable, original.constraint
    return small
