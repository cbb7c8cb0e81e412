"""Newton's method for dense rows with more columns than rows, on a factor of their Gram matrix."""

import functools
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from .. import _core
from .._core import Bound, Design, Ridge, Rows
from .._solvers import costs
from .._solvers.continuation import Certify
from .._solvers.result import Certificate, Point, Result
from .._solvers.stopping import StoppingRule
from .._types import Floats
from .linear import LinearProblem

WIDE = 2  # columns for each row, from which the factor saves more than it costs
GRAM_BLOCK = 96  # rows multiplied at once: enough for BLAS, and few copies of a row of coefficients


class GramFactor:
    """L with L L' = X X', by pivoted Cholesky. Under the ridge penalty, the problem on the rows of L (rows x rank) is
    the problem on X, since an optimal B lies in the span of X's rows."""

    def __init__(self, rows: Rows) -> None:
        self.design, matrix = rows.design, rows.design.matrix
        used, gram = np.flatnonzero(rows.weights), np.zeros((rows.count, rows.count))
        for block in np.array_split(used, -(-len(used) // GRAM_BLOCK)):
            products = Design(matrix, rows.team, len(block), self.design.shift)
            gram[np.ix_(used, block)] = products.product(matrix.source[block] - self.design.shift)[used]
        sizes = np.sqrt(gram.diagonal() + 1e-300)  # so that the rank's threshold is relative to each row
        factor, order, rank, _ = dpstrf(gram / sizes / sizes[:, None], lower=True)
        self.pivots, self.columns = order[:rank] - 1, np.zeros((rows.count, max(rank, 1)))
        self.columns[order - 1, :rank] = np.tril(factor[:, :rank])
        self.columns *= sizes[:, None]
        self.rank, self.root = rank, self.columns[self.pivots, :rank]

    def reduced(self, coefficients: Floats) -> Floats:
        """The coefficients on L that give the same scores. Both have the intercept, if any, in a last column."""
        intercepts, out = coefficients[:, len(self.design.shift) :], np.zeros((len(coefficients), len(self.columns.T)))
        scores = self.design.product(coefficients)[self.pivots] - intercepts.sum(axis=1)
        if self.rank:
            out[...] = solve_triangular(self.root, scores, lower=True).T
        return np.hstack([out, intercepts])

    def expanded(self, reduced: Floats) -> Floats:
        """The inverse of `reduced`."""
        amounts = np.zeros((len(self.columns), len(reduced)))
        if self.rank:
            amounts[self.pivots] = solve_triangular(self.root, reduced[:, : self.rank].T, lower=True, trans="T")
        coefficients = self.design.transposed_product(amounts)
        coefficients[:, len(self.design.shift) :] = reduced[:, len(self.columns.T) :]
        return _core.centred(coefficients)


class WideProblem(LinearProblem):
    """The certificate comes from X itself. If the Gram matrix has too few digits for it, Newton goes on with X."""

    rows: Rows

    @functools.cached_property
    def _factored(self) -> tuple[GramFactor, LinearProblem]:
        rows, settings = self.rows, self.settings
        assert isinstance(self.penalty, Ridge)
        self.budget.require(40.0 * rows.count**2, "The Gram matrix", "Use solver='dual'.")
        factor = GramFactor(rows)
        return factor, LinearProblem.of(factor.columns, rows.labels, rows.weights, settings.for_newton(), rows.team)

    def _newton_cost(self, size: costs.Size, difficulty: costs.Difficulty) -> float:
        factor = 0 if "_factored" in vars(self) else costs.gram_factor(size)
        return factor + costs.newton_fit(size._replace(columns=size.rows, row_entries=size.rows), difficulty)

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        factor, reduced = self._factored

        def certify_reduced(model: Floats, _: Bound) -> Certificate:
            assert reduced.rows.multipliers is not None
            bound = _core.dual_bound(self.rows, self.penalty, reduced.rows.multipliers.copy(), C, T)[0]
            return certify(factor.expanded(model), bound)

        start = start and replace(start, coefficients=factor.reduced(start.coefficients))
        first = reduced.solve(C, T, start, rule, certify_reduced)
        first = replace(first, point=replace(first.point, coefficients=factor.expanded(first.point.coefficients)))
        if first.status != "stalled":
            return first
        second = super()._continue(certify, C, T, first.point, rule.after(first))
        return replace(second, history=first.history + second.history)
