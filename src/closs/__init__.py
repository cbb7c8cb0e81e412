"""Multiclass large-margin classification with the C-loss, from logistic regression down to the exact SVM."""

import importlib
from importlib.metadata import version
from typing import Any

from . import boosting, explain, losses, plot
from ._estimators.gentleboost import GentleBoostC
from ._estimators.kernel import KernelMCL
from ._estimators.kernel_cv import KernelMCLCV
from ._estimators.linear import LinearMCL
from ._estimators.linear_cv import LinearMCLCV
from ._estimators.local_kernel_cv import LocalKernelMCLCV
from ._grid_search.paths import regularization_path, temperature_path
from ._grid_search.search import PathSearchCV
from ._solvers.report import FitReport
from ._tables.estimator import TabularMCL

__all__ = [
    "FitReport",
    "GentleBoostC",
    "KernelMCL",
    "KernelMCLCV",
    "LinearMCL",
    "LinearMCLCV",
    "LocalKernelMCLCV",
    "PathSearchCV",
    "TabularMCL",
    "boosting",
    "explain",
    "losses",
    "plot",
    "regularization_path",
    "temperature_path",
]


def __getattr__(name: str) -> Any:
    if name in ("dask", "onnx"):  # each needs its extra, so it loads on first use
        return importlib.import_module(f".{name}", __name__)
    if name == "__version__":
        return version("closs")
    raise AttributeError(f"module 'closs' has no attribute {name!r}")
