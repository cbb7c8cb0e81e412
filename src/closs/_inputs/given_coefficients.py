"""Checks of the arguments of `LinearMCL.from_coefficients`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._types import Floats, MatrixLike, Table
from .matrices import check_sparse, refuse_masked
from .targets import check_labels


def check_coefficients(
    coef: MatrixLike, intercept: ArrayLike, classes: ArrayLike
) -> tuple[Table, Floats, np.ndarray[Any, Any]]:
    """Copies in float64, rearranged so that the classes are sorted, as `classes_` always is."""
    labels = check_labels(classes, "from_coefficients")
    if not 2 <= len(np.unique(labels)) == len(labels):
        raise ValueError(f"classes must hold two or more distinct labels. Got {labels!r}.")
    check_sparse(coef)
    refuse_masked(coef, "coef")
    refuse_masked(intercept, "intercept")
    coef = np.reshape(coef, (1, -1)) if len(labels) == 2 and np.ndim(coef) == 1 else coef  # as RidgeClassifier has it
    table = check_array(coef, accept_sparse="csr", dtype=np.float64, input_name="coef")
    rows, offsets = 1 if len(labels) == 2 else len(labels), np.asarray(intercept, np.float64)
    if table.shape[0] != rows or offsets.shape not in ((rows,), ()):
        raise ValueError(
            f"With {len(labels)} classes, coef must have shape ({rows}, n_features) and intercept ({rows},). "
            f"Got {table.shape} and {offsets.shape}."
        )
    if not np.isfinite(offsets).all():
        raise ValueError("intercept contains NaN or infinity.")
    order, offsets = np.argsort(labels), np.broadcast_to(offsets, rows)
    if sp.issparse(table):
        table = sp.csr_matrix(table)
    if rows == 1:  # the one row is the second class's score less the first's
        sign = 1.0 if order[0] == 0 else -1.0
        return sign * table, sign * offsets, labels[order]
    return table[order], offsets[order], labels[order]
