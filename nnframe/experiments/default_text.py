"""The part of a table's default model that reads its texts. See docs/default-model.md."""

from functools import reduce

import numpy as np

from nnframe.datasets.data import Data
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes
from nnframe.initializers import Constant
from nnframe.layers import Activation, BagEmbedding, Columns, Dense, Layer, Residual, Scale
from nnframe.rules import Adam, CosineCycles

MAX_WEIGHTS = 2**22  # With many classes, only the commonest n-grams get weights.
STEPS = 15 / 128  # The rates suit a run of so many steps for each training row.
SLOW = {"weights": 0.1, "bias": 0.1}


def layers(data: Data, others: list[Layer], steps: float) -> list[Layer]:
    """A linear model of the texts, plus the `others`, which get the columns that follow them.

    The run takes `steps` for each training row.
    """
    encoder, target = data.encoder, data.target
    assert isinstance(encoder, TableEncoder)
    classes, branches = isinstance(target, Classes), list[list[Layer]]()
    for text in encoder.texts():
        start, stop = encoder.slices[text.column].start, encoder.slices[text.column].stop
        size = max(min(len(text.hashes), MAX_WEIGHTS // target.width()), 1)
        # With so large an epsilon, an n-gram that few rows have takes small steps.
        rate = (5.0 if classes else 0.3) * STEPS / steps
        rule = Adam(CosineCycles(rate), beta2=0.95, epsilon=0.03)
        bag = BagEmbedding(size, dropout=0.4, learning_rule=rule)
        factors = {"weights": 0.6 if classes and text.model else 0.1, "bias": 0.0}
        dense = Dense(initializer=Constant(), scale_by_fan_in=True, learning_rate_factors=factors)
        if classes and not branches:  # The bias stays, as the answer to a text that tells nothing.
            dense.bias_initializer = Constant(_log_shares(data))
        middle = start + text.entries
        branches += [[Columns(start, middle), bag], [Columns(middle, stop), dense]]
        if text.length.indicator:  # It is all that an empty text has, so it learns at full rate.
            empty = Dense(initializer=Constant(), use_bias=False)
            branches += [[Columns(middle + 1, middle + 2), empty]]
    own = reduce(_added, branches)
    if not classes:  # Most scores level off at their ends, which a straight line cannot.
        last: Layer = Dense(initializer=Constant(1), learning_rate_factors=dict(SLOW))
        own += [Activation("tanh"), last if target.width() == 1 else Scale()]
    return _added(own, [Columns(stop), *others]) if others else own


def _log_shares(data: Data) -> list[float]:
    """Of the classes in the training rows, as the cost weighs them."""
    rows = data.rows["train"]
    weights = data.cost_weights(rows)
    counts = np.bincount(
        data.y[rows], None if weights is None else weights[rows], data.target.width()
    )
    return np.log((counts + 0.5) / (counts + 0.5).sum()).round(2).tolist()


def _added(first: list[Layer], second: list[Layer]) -> list[Layer]:
    return [Residual(first, second)]
