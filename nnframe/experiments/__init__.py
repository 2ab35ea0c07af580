"""Experiments: what an experiment file describes, and what `run()` carries out."""

from nnframe.experiments.base import Experiment
from nnframe.experiments.gradient_checker import GradientChecker
from nnframe.experiments.sweep import Sweep
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.train import Train

__all__ = ["Callback", "Experiment", "GradientChecker", "Sweep", "Train"]
