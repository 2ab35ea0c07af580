"""The numerical checks of gradients."""

from nnframe.gradcheck.check import check_model
from nnframe.gradcheck.report import Finding, Report

__all__: list[str] = []
