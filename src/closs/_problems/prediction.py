"""A fitted model's scores for new rows, without its intercept. The rows may be a `RowView`.

Every call reads the model's own arrays, and keeps nothing. So a model costs no more after unpickling, and its
predictions follow any change to its attributes.
"""

import numpy as np
import scipy.sparse as sp

from .. import _core
from .._core import Design, Matrix, Team
from .._inputs.matrices import RowView, as_matrix, is_sparse, row_count
from .._kernels.blocks import KernelSpec
from .._types import Floats, Indices, MatrixLike, Table

# Up to this many rows are scored one by one, without BLAS. Packing the model for more costs about as many passes.
FEW_ROWS = 6


def linear_scores(X: Table, coefficients: Floats, team: Team) -> Floats:
    """X coefficients'."""
    coefficients = np.asarray(coefficients, np.float64)
    if coefficients.ndim != 2 or coefficients.shape[1] != X.shape[1]:
        raise ValueError(f"The model's coefficients have shape {coefficients.shape}, but X has {X.shape[1]} columns.")
    if X.shape[0] > FEW_ROWS:
        return Design(Matrix(X), team, len(coefficients)).product(coefficients)
    X = X[:] if isinstance(X, RowView) else X
    if isinstance(X, np.ndarray):
        return np.einsum("ik,jk->ij", X.astype(np.float64, copy=False), coefficients)
    rows = map(slice, X.indptr[:-1], X.indptr[1:])
    scores = [np.einsum("k,jk->j", X.data[row], coefficients[:, X.indices[row]]) for row in rows]
    return np.reshape(scores, (X.shape[0], len(coefficients)))


def precomputed_scores(K: Table, support: Indices, coefficients: Floats, team: Team) -> Floats:
    """K[:, support] coefficients'"""
    if support.min() < 0 or support.max() >= K.shape[1]:
        raise ValueError(f"support_ must hold indices of the {K.shape[1]} training rows.")
    if K.shape[0] <= FEW_ROWS:
        return linear_scores(K[:][:, support], coefficients, team)
    spread = np.zeros((K.shape[1], len(coefficients)))
    np.add.at(spread, support, coefficients.T)
    return linear_scores(K, spread.T, team)


def kernel_scores(spec: KernelSpec, X: MatrixLike, vectors: MatrixLike, coefficients: Floats, team: Team) -> Floats:
    """K(X, vectors) coefficients'"""
    count = row_count(X)
    if spec.compiled:
        vectors, matrix = _readable(vectors)
        if vectors.shape[1] != X.shape[1]:
            raise ValueError(f"support_vectors_ has {vectors.shape[1]} columns, but X has {X.shape[1]}.")
        if count <= FEW_ROWS:
            if matrix.sparse != is_sparse(X):
                X = sp.csr_array(X[:]) if matrix.sparse else X[:].toarray()
            parameters = str(spec.kernel), spec.gamma, spec.coef0, spec.degree
            return _core.few_row_scores(team, *parameters, matrix, coefficients, Matrix(X))
        if spec.kernel == "linear":
            return linear_scores(X, primal_coefficients(vectors, coefficients, team), team)
    scores = np.zeros((count, len(coefficients)))
    blocks = spec.between(vectors, X, team)
    blocks.add_scores(np.arange(coefficients.shape[1]), coefficients.T, np.arange(count), scores.T)
    return scores


def primal_coefficients(vectors: MatrixLike, coefficients: Floats, team: Team) -> Floats:
    """coefficients vectors: the linear kernel's model, as coefficients of the features."""
    return Design(_readable(vectors)[1], team, len(coefficients)).transposed_product(coefficients.T)


def _readable(vectors: MatrixLike) -> tuple[Table, Matrix]:
    """Support vectors as a fit leaves them need only the core's own check. Others are converted, or refused."""
    if sp.issparse(vectors) or (isinstance(vectors, np.ndarray) and vectors.flags.c_contiguous):
        try:
            return vectors, Matrix(vectors)
        except ValueError:
            pass
    vectors = as_matrix(vectors)
    vectors = vectors if sp.issparse(vectors) else np.ascontiguousarray(vectors)
    return vectors, Matrix(vectors)
