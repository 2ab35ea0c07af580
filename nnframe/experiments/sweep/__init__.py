"""Many runs of one experiment, with some of its settings varied."""

from nnframe.experiments.sweep.experiment import Sweep

__all__ = ["Sweep"]
