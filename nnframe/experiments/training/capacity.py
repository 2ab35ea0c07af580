"""Refuses a run that memory or a model file cannot hold, before it starts."""

import math
from typing import Any

from nnframe.backends.cache import is_mapped
from nnframe.backends.memory import check_fits
from nnframe.component import declares
from nnframe.datasets.data import Data
from nnframe.datasets.named import NamedArrays
from nnframe.datasets.targets import Tokens
from nnframe.errors import SettingError
from nnframe.model.base import Model
from nnframe.rules import SGD, Adam
from nnframe.storage.tensor_file import header_size

MAX_LABEL_BYTES = 95_000_000  # The rest of a header's 100 MB is for the layers and the tensors.


def check_labels_fit(data: Data) -> None:
    size = header_size([data.encoder.get_config(), data.target.get_config()])
    if size > MAX_LABEL_BYTES:
        raise SettingError(
            f"has labels that take {size:,} bytes, and a model file holds {MAX_LABEL_BYTES:,}. "
            "Shorten the classes' and the categories' labels, or drop the column with the longest.",
            ("dataset",),
        )


def check_run_fits(train: Any, resumed: bool) -> int:
    """Returns the estimate of the run's peak, in bytes. Only the first member is built so far."""
    model, data, members = train.model, train.dataset.data, train.ensemble
    itemsize = model.root.context.device.work_dtype.itemsize
    weights = sum(parameter.size for parameter in model.parameters()) * itemsize
    held = 2 * weights if model.backend.dtype == "float16" else weights  # It has master weights.
    gradients, slots = _gradients_and_slots(model)
    best = weights if len(data.rows["validation"]) or members > 1 else 0
    rows = max(min(train.batch_size, len(data.y)), model.predict_rows // 2)
    batch = rows * (2 * model.row_values + math.prod(model.root.input_shape)) * itemsize
    if train.average_weights is True:  # While the average is scored, the weights have a copy.
        slots += 2 * weights
    member = held + gradients + slots + batch
    # Each held-out row's outputs are kept, and are in memory twice while they are joined.
    scored = len(data.y) - (len(data.rows["train"]) if members == 1 else 0)
    if isinstance(data.target, Tokens):  # A text is scored block by block.
        scored = 1
    outputs = 2 * scored * math.prod(model.root.output_shape) * itemsize

    training = members * (member + best) + max(outputs, _rule_temporaries(model, gradients))
    peaks = [training]
    if resumed:  # The checkpoint is read whole, and then copied into the members.
        peaks.append(members * (held + slots + weights + slots + best))
    elif train.gradient_check:  # It holds a copy in float64, with its gradient, and a plain one.
        values = 2 * (weights // itemsize) + _largest_of_users(model)
        peaks.append(members * held + 8 * values + held)
    if train.refit:  # The scored models' copies wait beside the members.
        peaks.append(training + members * held)
    estimate = max(peaks) + _in_memory(data.x) + _in_memory(data.y)
    what = "This run" if members == 1 else f"This run, with its {members:,} members,"
    check_fits(estimate, what, "Use smaller layers, or lower ensemble or batch_size.")
    return estimate


def _gradients_and_slots(model: Model) -> tuple[int, int]:
    trainable, gradients, slots = set(model.root.trainable()), 0, 0
    for built in model.root.walk():
        size = sum(p.master.nbytes for p in built.params.values() if p in trainable)
        gradients += size
        slots += size * len((built.rule or model.learning_rule).get_slot_names())
    return gradients, slots


def _largest_of_users(model: Model) -> int:
    """A user's bprop makes each gradient as a new array, which is then copied in."""
    layers = [built for built in model.root.walk() if built.handwritten]
    return max((p.size for built in layers for p in built.params.values()), default=0)


def _rule_temporaries(model: Model, gradients: int) -> int:
    """A formula in NumPy makes about two arrays of the gradient's size; a kernel makes none."""
    rule = model.learning_rule
    fused = isinstance(rule, SGD | Adam) and declares(rule, "self_contained")
    return 0 if fused and model.backend.kernels_used == "native" else 2 * gradients


def _in_memory(array: Any) -> int:
    if isinstance(array, NamedArrays):
        return sum(map(_in_memory, array.arrays.values()))
    return 0 if is_mapped(array) else array.nbytes
