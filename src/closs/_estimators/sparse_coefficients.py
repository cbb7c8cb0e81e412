"""Coefficients that are mostly 0: their products, and their saved form."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._core import Team
from .._problems.prediction import linear_scores
from .._types import Floats, Table

SAVED_SHARE = 0.5  # coefficients are saved by their nonzero entries if those are fewer: each then takes 12 bytes, not 8


def sparse_scores(X: Table, coefficients: sp.csr_matrix, team: Team) -> Floats:
    """X @ coefficients.T, from the columns in use. It is not finite if any entry of X is not, as with dense ones."""
    if coefficients.shape[1] != X.shape[1]:
        raise ValueError(f"coef_ has {coefficients.shape[1]} columns, but X has {X.shape[1]}.")
    used, places = np.unique(coefficients.indices, return_inverse=True)
    shape = coefficients.shape[0], len(used)
    table = sp.csr_matrix((coefficients.data, places, coefficients.indptr), shape).toarray(order="F")
    if len(used):
        chosen = X[:, used] if sp.issparse(X) else np.take(X, used, axis=1)
        scores = linear_scores(chosen, table, team)
    else:
        scores = np.zeros((X.shape[0], len(table)))
    values = X.data if sp.issparse(X) else X
    return scores if np.isfinite(values).all() else scores * np.nan


def packed(coefficients: Floats | sp.csr_matrix) -> Floats | dict[str, Any]:
    """As plain arrays, and small if most are 0."""
    is_dense = not sp.issparse(coefficients)
    if is_dense and np.count_nonzero(coefficients) >= SAVED_SHARE * coefficients.size:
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
