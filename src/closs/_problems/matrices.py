"""Checks and conversions of X. Nothing here changes the caller's data."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from .._types import MatrixLike, Table

_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "ensure_all_finite": False}


def check_matrix(estimator: Any, X: MatrixLike, *, reset: bool) -> Table:
    """Float rows that the core can read. Whether they are finite shows in the core's first pass, at no extra cost."""
    return _readable(validate_data(estimator, X, reset=reset, **_FORMAT))


def as_matrix(X: MatrixLike) -> Table:
    return _readable(check_array(X, input_name="X", **_FORMAT))


def _readable(X: Table) -> Table:
    if not sp.issparse(X):
        return X if X.flags.aligned else X.copy()
    # A new object on the same arrays, since SciPy caches its checks on the object, and repairs in place.
    view = sp.csr_array(X.shape, dtype=X.dtype)
    index = np.result_type(X.indices, X.indptr, np.int32)
    view.data = np.require(X.data, requirements=["C", "A"])
    view.indices, view.indptr = (np.require(part, index, ["C", "A"]) for part in (X.indices, X.indptr))
    starts, columns = view.indptr, view.indices[: view.indptr[-1]]
    whole_rows = len(starts) == X.shape[0] + 1 and starts[0] == 0 and np.diff(starts).min() >= 0
    if not whole_rows or starts[-1] > min(len(view.data), len(view.indices)):
        raise ValueError("X is a corrupt sparse matrix: its indptr does not match its rows and entries.")
    if len(columns) and not 0 <= columns.min() <= columns.max() < X.shape[1]:
        raise ValueError("X is a corrupt sparse matrix: it has column indices outside its shape.")
    if not view.has_canonical_format:
        view = view.copy()
        view.sum_duplicates()
    return view


def explain_non_finite(X: Table, owner: str) -> None:
    """Raises scikit-learn's own error if X holds NaN or infinity."""
    with np.errstate(all="ignore"):
        assert_all_finite(X, input_name="X", estimator_name=owner)
