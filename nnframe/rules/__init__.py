"""Learning rules, and schedules for their rates."""

from nnframe.rules import base, formulas, schedules
from nnframe.rules.base import *
from nnframe.rules.formulas import *
from nnframe.rules.schedules import *

__all__ = base.__all__ + formulas.__all__ + schedules.__all__
