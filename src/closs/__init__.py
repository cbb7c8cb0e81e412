"""Multiclass large-margin classification with the C-loss, from logistic regression down to the exact SVM."""

from ._linear import LinearMCL
from ._report import FitReport

__all__ = ["FitReport", "LinearMCL"]
