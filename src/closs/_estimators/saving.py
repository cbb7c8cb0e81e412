"""The saved form of an estimator: its attributes as plain values, and the number of the format."""

import dataclasses
import functools
import inspect
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from .._solvers.report import HISTORY_DTYPE, FitReport
from .._types import Floats

# Format 2 added the CV estimators, a `coef_` saved by its non-zero entries, `_fitted["centred"]` for coefficients that
# do not sum to zero, and `_fitted["precision"]` for trees that split float64 values. A state of format 1 has none of
# these, and reads as it is. A reader of format 1 would ignore the last two, and predict wrongly.
# Format 3 added a booster's `early_stopping` and calibration, which a reader of format 2 would ignore, and the CV
# estimators' `calibration_offsets_`, `best_index_` and `best_params_`. Their `__setstate__` fills these in. It saves
# sparse `support_vectors_` by their entries too.
FORMAT = 3
_KEY = "_closs_format"
_TRANSIENT = ("_multipliers",)  # per-row state, which a warm start can do without
# Coefficients are saved as a CSR matrix if under this share of them are non-zero. Each then takes 12 bytes, not 8.
MAX_SPARSE_SHARE = 0.5


class Saveable(BaseEstimator):
    """Versions its own pickles. It holds plain arrays, so scikit-learn's version is no part of the format.

    A saved state may lack what its class has gained since. A missing parameter takes the constructor's default, so if
    that is not the earlier behaviour, the class's own `__setstate__` must supply the value. It supplies any new fitted
    attribute too.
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
        self.__dict__.update(_parameter_defaults(cast(type, type(self))) | state)


@functools.lru_cache
def _parameter_defaults(estimator_class: type) -> dict[str, Any]:
    """The constructor's defaults, and those of its bases, to which a user's subclass may leave some parameters."""
    return {
        name: parameter.default
        for base in reversed(estimator_class.__mro__)
        if issubclass(base, Saveable) and "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty and not hasattr(estimator_class, name)
    }


def packed(coefficients: Floats | sp.csr_matrix) -> Floats | dict[str, Any]:
    """Coefficients as plain arrays, which are small if most are 0."""
    is_dense = not sp.issparse(coefficients)
    if is_dense and np.count_nonzero(coefficients) >= MAX_SPARSE_SHARE * coefficients.size:
        return coefficients
    matrix = sp.csr_matrix(coefficients)
    order = ("F" if coefficients.flags.f_contiguous else "C") if is_dense else None
    return {"shape": matrix.shape, "arrays": (matrix.data, matrix.indices, matrix.indptr), "dense_order": order}


def unpacked(saved: Floats | dict[str, Any]) -> Floats | sp.csr_matrix:
    if not isinstance(saved, dict):
        return saved
    matrix = sp.csr_matrix(tuple(map(np.array, saved["arrays"])), shape=saved["shape"])
    matrix.check_format(full_check=True)
    return matrix.toarray(order=saved["dense_order"]) if saved["dense_order"] else matrix
