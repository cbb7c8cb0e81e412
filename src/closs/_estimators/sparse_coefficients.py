"""Coefficients that are mostly 0: their products, and their saved form."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from .. import _core
from .._core import Matrix, Team
from .._inputs.matrices import as_matrix
from .._problems.prediction import FEW_ROWS, linear_scores
from .._types import Floats, Table

DENSE_SHARE = 1 / 16  # a dense product makes about 16 multiply-adds in the time that a sparse one makes one
SAVED_SHARE = 0.5  # coefficients are saved by their nonzero entries if those are fewer: each then takes 12 bytes, not 8


def sparse_scores(X: Table, coefficients: sp.csr_matrix, team: Team) -> Floats:
    """X @ coefficients.T. It is not finite if any entry of X is not, as with dense ones."""
    try:
        matrix = Matrix(coefficients)
    except ValueError:  # the user has put them in another form, or spoilt them
        matrix = Matrix(coefficients := as_matrix(coefficients))
    has_many_rows = X.shape[0] > FEW_ROWS
    if has_many_rows and matrix.stored > DENSE_SHARE * math.prod(coefficients.shape):
        return linear_scores(X, coefficients.toarray(order="F"), team)
    if has_many_rows and sp.issparse(X):
        return _core.sparse_scores(team, Matrix(X), Matrix(coefficients.T.tocsr()), transposed=True)
    return _core.sparse_scores(team, Matrix(X), matrix, transposed=False)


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
