"""Models without a bug: a list of awkward ones, and any number of random ones."""

import copy

import numpy as np

import nnframe as nn
from nnframe.backends.numpy_ops.activations import CODES

from . import layers as own
from .case import IMAGE, Case, among, ids
from .layers import Pointwise, relu

LOG = Pointwise(np.log, np.reciprocal)
SQRT = Pointwise(np.sqrt, lambda x: 0.5 / np.sqrt(x))
EXP = Pointwise(np.exp, np.exp)
SINE = Pointwise(lambda x: np.sin(30 * x), lambda x: 30 * np.cos(30 * x))
ANYWHERE = {
    "abs": Pointwise(np.abs, np.sign),
    "ReLU with slope 0 at 0": Pointwise(relu, lambda x: x > 0),
    "ReLU with slope 1 at 0": Pointwise(relu, lambda x: x >= 0),
    "a threshold": Pointwise(lambda x: np.where(x > 1, x, 0), lambda x: x > 1),
    "a step": Pointwise(lambda x: (x > 0).astype(x.dtype), np.zeros_like),
    "sin(30x)": SINE,
    "softmax": own.Softmax(),
    "L2 normalisation": own.UnitLength(),
    "a cast to float32 and back": own.SingleInside(),
    "dropout": own.Drop(),
    "NumPy's global generator": own.GlobalDrop(),
    "running state": own.RunningScale(),
    "a container": own.Skip(),
}
FLAT = {
    "dense": own.Linear(),
    "casts to float32": own.SingleLinear(),
    "BatchNorm": own.Standardize(),
    "a bias before BatchNorm": own.BiasThenStandardize(),
}

CORRECT = {name: among(layer) for name, layer in (ANYWHERE | FLAT).items()} | {
    "log": Case([nn.Dense(6, "sigmoid"), LOG, nn.Dense(3)]),
    "sqrt": Case([nn.Dense(6, "softplus"), SQRT, nn.Dense(3)]),
    "exp": among(EXP),
    "embedding": Case([own.Lookup(), nn.Flatten(), nn.Dense(3)], inputs=ids),
    "pooling": among(own.Pool(), IMAGE),
    "convolution": among(own.Convolve(), IMAGE),
    "40 recurrent steps": among(own.Elman(), (40, 3)),
    "20 layers": Case([*(nn.Dense(8, "relu") for _ in range(19)), nn.Dense(3)]),
    "inputs scaled by 1e-6": Case([nn.Dense(6, "relu"), nn.Dense(3)], inputs=lambda x: x * 1e-6),
    "inputs scaled by 1e6": Case([nn.Dense(6, "tanh"), nn.Dense(3)], inputs=lambda x: x * 1e6),
    "inputs that are all zero": Case([nn.Dense(6, "relu"), nn.Dense(3)], inputs=np.zeros_like),
    "smoothed, weighted labels": Case([nn.Dense(3)], cost=own.SoftLabels()),
    "Huber": Case([nn.Dense(3)], cost=own.Robust()),
}


def random_case(seed: int) -> Case:
    """Built-in and users' layers on rows, codes, images, sequences or ids, often on a kink."""
    rng = np.random.default_rng([seed, 1])

    def pick(*choices):
        return copy.deepcopy(choices[rng.integers(len(choices))])

    def dense(width=None):
        return nn.Dense(width or pick(2, 3, 8, 17), pick(*CODES), use_bias=pick(True, True, False))

    def anywhere():
        return pick(nn.Activation(pick(*CODES)), nn.Dropout(0.3), nn.BatchNorm(), nn.LayerNorm())

    def block():
        return pick(
            [dense()],
            [anywhere()],
            [pick(nn.Scale(), nn.PiecewiseLinear(pieces=pick(3, 128)))],
            [pick(*ANYWHERE.values())],
            [pick(*ANYWHERE.values())],
            [pick(*FLAT.values())],
            [nn.Dense(4, "tanh"), nn.Activation("sigmoid"), pick(LOG, SQRT, EXP)],
            [dense(4), nn.Residual([dense(), anywhere(), dense(4)])],
            [nn.Parallel([dense(), [pick(*ANYWHERE.values())], []])],
            [nn.Sequential([dense(), anywhere()], trainable=pick(True, False))],
        )

    def recurrent():
        kind = pick(nn.RNN, nn.LSTM, nn.GRU)
        return kind(pick(2, 5), sequence=pick(True, False), masked=pick(True, False))

    def padded(x):
        return (x.T * np.tri(*x.shape[:2], 1, dtype=bool).T).T

    numbers = pick(
        *[np.asarray] * 4,
        *[np.round, relu, np.sign, np.zeros_like, lambda x: x * 1e-6, lambda x: x * 1e3],
    )
    convolution = nn.Conv2D(3, pick(1, 3), pick(*CODES), stride=pick(1, 2), padding="same")
    pool = pick(nn.MaxPool2D(), nn.AveragePool2D(), nn.GlobalAveragePool())
    shape, inputs, start = pick(
        *[((pick(1, 4, 30),), numbers, [dense()])] * 3,
        ((4,), lambda x: np.c_[ids(x[:, :2]), x[:, 2:]], [nn.ColumnEmbedding([0, 1], [20, 20], 2)]),
        (IMAGE, numbers, [convolution, anywhere(), pool]),
        (IMAGE, numbers, [own.Convolve(), nn.Activation(), own.Pool()]),
        ((pick(3, 12), 2), pick(numbers, padded), [pick(recurrent(), recurrent(), own.Elman())]),
        ((5,), ids, [pick(nn.Embedding(20, 3, padding_id=0), own.Lookup()), recurrent()]),
    )
    middle = [layer for _ in range(pick(1, 2, 3)) for layer in block()]
    last = nn.Dense(3, initializer=pick(None, None, nn.Constant()))
    cost = pick(
        *[nn.CrossEntropy(), nn.CrossEntropy(0.1, [1, 2, 3]), nn.BinaryCrossEntropy(), nn.Huber()],
        *[nn.MeanSquaredError(), nn.MeanAbsoluteError(), own.SoftLabels(), own.Robust()],
    )
    backend = pick(*[{}] * 4, {"kernels": "numpy"}, {"dtype": "float64"})
    return Case([*start, nn.Flatten(), *middle, last], shape, None, cost, inputs, backend)
