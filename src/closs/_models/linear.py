"""The fitted linear model."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .. import _core
from .._core import Matrix, Team
from .._inputs.matrices import as_matrix, check_sparse
from .._problems.prediction import FEW_ROWS, linear_scores
from .._types import Floats, Table
from .model import AffineModel

DENSE_SHARE = 1 / 16  # a dense product makes about 16 multiply-adds in the time that a sparse one makes one


@dataclass(frozen=True, eq=False)
class LinearModel(AffineModel):
    """The scores are X @ coef.T + intercept."""

    coef: Floats | sp.csr_matrix
    centred: bool  # whether each feature's coefficients sum to zero over the classes; the lasso's need not

    def margin_vectors(self, X: Table, team: Team) -> Floats:
        scores = self._affine_scores(X, team)
        if not self.centred:
            scores -= self.of_active(scores).mean(axis=1, keepdims=True) * self.active
        return scores

    def decision_scores(self, X: Table, team: Team) -> Floats:
        """A class without weight has the mean of the others' scores, as its margin of 0 implies."""
        scores = self._affine_scores(X, team)
        if not (self.centred or self.active.all()):
            scores[:, ~self.active] = self.of_active(scores).mean(axis=1, keepdims=True)
        return scores

    def dense_coef(self) -> Floats:
        if not sp.issparse(self.coef):
            return self.coef
        check_sparse(self.coef)
        return np.asarray(sp.csr_matrix(self.coef).toarray(order="F"))

    def _affine_scores(self, X: Table, team: Team) -> Floats:
        product = _sparse_scores if sp.issparse(self.coef) else linear_scores
        return self._with_intercept(product(X, self.coef, team))


def _sparse_scores(X: Table, coefficients: sp.csr_matrix, team: Team) -> Floats:
    """X @ coefficients.T. It is not finite if any entry of X is not, as with dense coefficients."""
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
