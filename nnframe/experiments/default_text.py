"""The part of a table's default model that reads its texts. See docs/default-model.md."""

from functools import reduce

from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.targets import Classes, Target
from nnframe.initializers import Constant
from nnframe.layers import Activation, BagEmbedding, Columns, Dense, Layer, Residual, Scale
from nnframe.rules import Adam, CosineCycles

MAX_WEIGHTS = 2**22  # With many classes, only the commonest n-grams get weights.
STEPS = 15 / 128  # The rates suit a run of so many steps for each training row.
SLOW = {"weights": 0.1, "bias": 0.1}


def layers(encoder: TableEncoder, target: Target, others: list[Layer], steps: float) -> list[Layer]:
    """A linear model of the texts, plus the `others`, which get the columns that follow them.

    The run takes `steps` for each training row.
    """
    classes, branches = isinstance(target, Classes), list[list[Layer]]()
    for text in encoder.texts():
        start, stop = encoder.slices[text.column].start, encoder.slices[text.column].stop
        size = max(min(len(text.hashes), MAX_WEIGHTS // target.width()), 1)
        # With so large an epsilon, an n-gram that few rows have takes small steps.
        rate = (5.0 if classes else 0.3) * STEPS / steps
        rule = Adam(CosineCycles(rate), beta2=0.95, epsilon=0.03)
        bag = BagEmbedding(size, dropout=0.4, learning_rule=rule)
        factors = SLOW | {"weights": 0.6 if classes and text.model else 0.1}
        dense = Dense(initializer=Constant(), scale_by_fan_in=True, learning_rate_factors=factors)
        middle = start + text.entries
        branches += [[Columns(start, middle), bag], [Columns(middle, stop), dense]]
    own = reduce(_added, branches)
    if not classes:  # Most scores level off at their ends, which a straight line cannot.
        last: Layer = Dense(initializer=Constant(1), learning_rate_factors=dict(SLOW))
        own += [Activation("tanh"), last if target.width() == 1 else Scale()]
    return _added(own, [Columns(stop), *others]) if others else own


def _added(first: list[Layer], second: list[Layer]) -> list[Layer]:
    return [Residual(first, second)]
