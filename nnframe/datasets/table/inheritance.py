"""A table for a model that starts from a saved one, whose weights expect its preprocessing."""

import dataclasses

import numpy as np

from nnframe.datasets.table.cells.words import spell
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.target import LabelMatcher
from nnframe.datasets.targets import Classes, Target, Values
from nnframe.errors import NNFrameError


def with_features(own: TableEncoder, saved: TableEncoder, source: Source) -> TableEncoder:
    """The table's own encoder, with the saved features under the names that the table has."""
    places = saved.locate(source)
    features = [
        dataclasses.replace(feature, column=source.names[places[feature.column]])
        for feature in saved.features
    ]
    used = {feature.column for feature in features}
    if both := [name for name in own.targets if name in used]:
        raise NNFrameError(
            f"{source.name}: the target {both[0]!r} is an input of the model in init_from. "
            "Choose another target, or remove init_from."
        )
    ids = [name for name in own.ids if name not in used]
    return dataclasses.replace(own, features=features, ids=ids)


def with_target(own: Target, y: np.ndarray, saved: Target) -> tuple[Target, np.ndarray]:
    """The saved target and `y` in its terms, if it covers the table's. Or else the table's own."""
    if isinstance(own, Classes) and isinstance(saved, Classes):
        classes = LabelMatcher(saved, set()).read(list(map(spell, own.labels)))
        if (classes >= 0).all():
            return Classes(saved.labels), classes[y]
    if isinstance(own, Values) and isinstance(saved, Values) and own.names == saved.names:
        return saved, y
    return own, y
