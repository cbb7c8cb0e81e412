"""The saved form of an estimator: its attributes as plain values, and the number of the format."""

import dataclasses
import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._solvers.report import HISTORY_DTYPE, FitReport

# Format 2 added the CV estimators, a `coef_` saved by its non-zero entries, `_fitted["centred"]` for coefficients that
# do not sum to zero, and `_fitted["precision"]` for trees that split float64 values. A state of format 1 has none of
# these, and reads as it is. A reader of format 1 would ignore the last two, and predict wrongly.
FORMAT = 2
_KEY = "_closs_format"
_TRANSIENT = ("_multipliers",)  # per-row state, which a warm start can do without


class Saveable(BaseEstimator):
    """Versions its own pickles. It holds plain arrays, so scikit-learn's version is no part of the format.

    A state may be older than some of its class. A parameter that it lacks takes the constructor's default, so a new
    parameter's default must mean the earlier behaviour. A new fitted attribute needs a default on the class, or a
    property that derives it.
    """

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _TRANSIENT}
        if "report_" in state:
            report = state["report_"]
            history = np.column_stack([report.history[name] for name in report.history.dtype.names])
            state["report_"] = {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}
            state["report_"]["history"] = history
        return {**state, _KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_KEY)
        if version > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version} by a newer closs, and this one reads "
                f"formats up to {FORMAT}. Upgrade closs to load it."
            )
        if "report_" in state:
            history = np.rec.fromarrays(list(np.array(state["report_"]["history"]).T), dtype=HISTORY_DTYPE)
            state["report_"] = FitReport(**{**state["report_"], "history": history})
        self.__dict__.update(_parameter_defaults(type(self)) | state)


def _parameter_defaults(estimator_class: type) -> dict[str, Any]:
    """Those of its bases too, since a user's subclass may leave some parameters to them."""
    return {
        name: parameter.default
        for base in reversed(estimator_class.__mro__)
        if issubclass(base, Saveable) and "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty and not hasattr(estimator_class, name)
    }
