"""Learning rules, and schedules for their rates."""

from nnframe.rules.adam import Adam, AdamW, Nadam
from nnframe.rules.adaptive import AdaDelta, AdaGrad, Lion, RMSProp
from nnframe.rules.base import LearningRule
from nnframe.rules.schedules import (
    CosineCycles,
    CosineDecay,
    ExponentialDecay,
    OneCycle,
    ReduceOnPlateau,
    Schedule,
    StepDecay,
)
from nnframe.rules.sgd import SGD, Momentum

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "CosineCycles",
    "CosineDecay",
    "ExponentialDecay",
    "LearningRule",
    "Lion",
    "Momentum",
    "Nadam",
    "OneCycle",
    "RMSProp",
    "ReduceOnPlateau",
    "Schedule",
    "StepDecay",
]
