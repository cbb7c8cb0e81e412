"""Exact interventional Shapley values of a fitted model's scores (Lundberg and Lee 2017).

The players are groups of adjacent columns. `starts` holds each group's first column, and then the number of columns.
"""

import functools
import itertools
import math

import numpy as np
import scipy.sparse as sp

from .. import _core
from .._core import Team
from .._kernels.blocks import KernelSpec
from .._problems.prediction import primal_coefficients
from .._system.side_by_side import side_by_side
from .._types import Floats, Indices, Table
from .cells import CellModel, cells_of, rows_by_cell
from .kernel import KernelModel
from .linear import LinearModel
from .model import Model

BLOCK_ROWS = 8  # explained together, so that they share the background's factors
CALL_TERMS = 2e7  # the products in one call to the core, during which Ctrl-C has to wait
QUADRATURE_ERROR = 1e-15


def shapley_values(model: Model, X: Table, background: Table, starts: Indices, team: Team) -> tuple[Floats, Floats]:
    """The values, rows x groups x outputs, and the mean scores of the background, rows x outputs.

    The outputs are the classes or, with two classes, the second's score less the first's.
    """
    if isinstance(model, CellModel):
        groups = rows_by_cell(cells_of(X, model.centres, team), len(model.centres))
        parts = [
            shapley_values(model.cell(k), X[rows], background, starts, team)
            for k, rows in enumerate(groups)
            if len(rows)
        ]
        order = np.argsort(np.concatenate(groups))
        return np.concatenate([part[0] for part in parts])[order], np.concatenate([part[1] for part in parts])[order]
    if isinstance(model, LinearModel):
        coef = np.array(model.dense_coef())
        if not model.active.all():  # as in `decision_scores`
            coef[~model.active] = coef[model.active].mean(axis=0)
        values = _linear(coef, X, background, starts)
    elif isinstance(model, KernelModel) and model.spec.kernel == "linear":
        values = _linear(primal_coefficients(model.vectors, model.checked_expansion()[1], team), X, background, starts)
    elif isinstance(model, KernelModel) and model.spec.decays:
        blocks = [X[first : first + BLOCK_ROWS] for first in range(0, X.shape[0], BLOCK_ROWS)]
        values = np.concatenate([_product_kernel(model, block, background, starts, team) for block in blocks])
    else:
        what = f"kernel={model.spec.kernel!r}" if isinstance(model, KernelModel) else "trees"
        raise ValueError(f"Exact Shapley values need a linear model, or an RBF or Laplacian kernel, and not {what}.")
    scores = model.decision_function(model.decision_scores(background, team)).mean(axis=0)
    return values, np.tile(scores, (X.shape[0], 1))


def _dense(X: Table) -> Floats:
    return np.ascontiguousarray(X.toarray() if sp.issparse(X) else X, np.float64)


def _linear(coef: Floats, X: Table, background: Table, starts: Indices) -> Floats:
    offsets = _dense(X) - np.ravel(background.astype(np.float64).mean(axis=0))
    return np.add.reduceat(offsets[:, :, None] * coef.T, starts[:-1], axis=1)


def _product_kernel(model: KernelModel, X: Table, background: Table, starts: Indices, team: Team) -> Floats:
    """A column in which these rows and the background all agree has no effect, but for a factor of each vector."""
    spec, coefficients = model.spec, model.checked_expansion()[1]
    if sp.issparse(model.vectors):
        rows = sp.csr_array(sp.vstack([sp.csr_array(X), sp.csr_array(background)]))
    else:
        rows = np.vstack([_dense(X), _dense(background)])
    varying = np.ravel(_dense(rows.max(axis=0)) != _dense(rows.min(axis=0)))
    values, columns = np.zeros((X.shape[0], len(starts) - 1, len(coefficients))), np.flatnonzero(varying)
    if not len(columns):
        return values
    if len(others := np.flatnonzero(~varying)):
        fixed = spec.between(rows[:1][:, others], model.vectors[:, others], team)
        coefficients = coefficients * fixed.values(np.arange(1), np.arange(coefficients.shape[1]))
    groups, firsts = np.unique(np.searchsorted(starts, columns, side="right") - 1, return_index=True)
    rows, vectors, own_starts = _dense(rows[:, columns]), model.vectors[:, columns], np.r_[firsts, len(columns)]
    X, background = rows[: X.shape[0]], rows[X.shape[0] :]

    def of_vectors(chosen: slice, _: Team) -> Floats:
        some = _dense(vectors[chosen])
        padding = ((0, 0), (0, -len(some) % _core.SHAPLEY_VECTORS))
        by_column, weights = (
            np.ascontiguousarray(np.pad(table, padding)) for table in (some.T, coefficients[:, chosen])
        )
        quadrature = _quadrature(_node_count(spec, rows, some, len(groups)))
        return _core.shapley_sums(
            str(spec.kernel), spec.gamma, X, background, by_column, weights, own_starts, quadrature
        )

    terms = len(X) * len(background) * len(columns) * 3 * _core.SHAPLEY_NODES  # about, for each vector
    step = _core.SHAPLEY_VECTORS * math.ceil(CALL_TERMS / terms / _core.SHAPLEY_VECTORS)
    pieces = [slice(first, first + step) for first in range(0, vectors.shape[0], step)]
    values[:, groups] = sum(side_by_side(of_vectors, pieces, team)) / len(background)
    return values


def _node_count(spec: KernelSpec, rows: Floats, vectors: Floats, groups: int) -> int:
    """The integrand is a polynomial of degree `groups` - 1, so half as many Gauss-Legendre nodes are exact.

    Fewer often reach rounding. Its k-th derivative is at most L^k, where L = sum_j |a_j - c_j|, and L is at most the
    sum of -log K(x, s) and -log K(b, s). So q nodes err by at most L^2q (q!)^4 / ((2q + 1) (2q)!^3).
    """
    power, centre = 2 if spec.kernel == "rbf" else 1, vectors.mean(axis=0)
    with np.errstate(over="ignore"):
        radii = [np.linalg.norm(table - centre, power, axis=1).max() for table in (rows, vectors)]
        spread = max(min(2 * spec.gamma * sum(radii) ** power, groups), QUADRATURE_ERROR)
    for q in itertools.count(_core.SHAPLEY_NODES, _core.SHAPLEY_NODES):
        log_error = 2 * q * math.log(spread) + 4 * math.lgamma(q + 1) - 3 * math.lgamma(2 * q + 1) - math.log(2 * q + 1)
        if 2 * q >= groups or log_error < math.log(QUADRATURE_ERROR):
            break
    return q


@functools.cache
def _quadrature(count: int) -> Floats:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.array([nodes + 1, weights]) / 2
