"""Rows for a callable kernel, which may be any objects."""

import contextlib

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from .._types import MatrixLike
from .matrices import check_sparse, refuse_masked, row_count, validate_named


def is_float_matrix(X: MatrixLike) -> bool:
    return bool((isinstance(X, np.ndarray) or sp.issparse(X)) and X.ndim == 2 and X.dtype.kind == "f")


def as_given(estimator: BaseEstimator, X: MatrixLike, fitted_rows: MatrixLike | None) -> MatrixLike:
    """X with its type and values kept, in a form whose rows can be taken. `fitted_rows` is None during a fit.

    Two things change. A sparse matrix becomes CSR. Nested lists that make a table of numbers become an array, unless
    the fit had lists that did not.
    """
    if isinstance(X, str | bytes) or not hasattr(X, "__getitem__" if not sp.issparse(X) else "tocsr"):
        raise ValueError(f"X must be an array, a frame or a sequence of rows, not {type(X).__name__}.")
    refuse_masked(X, "X")
    if sp.issparse(X):
        check_sparse(X)
        X = X.tocsr()
    elif isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple | np.ndarray):
        with contextlib.suppress(ValueError):  # rows of different lengths
            table = np.asarray(X)
            if table.ndim == 2 and table.dtype.kind in "biuf" and not isinstance(fitted_rows, list):
                X = table
    if row_count(X) == 0:
        raise ValueError("X has 0 samples, and at least 1 is required.")
    if len(getattr(X, "shape", ())) == 2 and not is_float_matrix(X if fitted_rows is None else fitted_rows):
        validate_named(estimator, X, reset=fitted_rows is None, skip_check_array=True)
    return X
