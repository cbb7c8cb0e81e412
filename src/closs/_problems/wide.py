"""Newton's method for dense rows with more columns than rows, on a factor of their Gram matrix."""

import contextlib
from dataclasses import replace

import numpy as np

from .. import _core
from .._core import Bound, DeadlineError, Design, Ridge, Rows, Size, Work
from .._kernels.blocks import KernelSpec
from .._kernels.factor import Landmarks, PivotedCholesky
from .._solvers import forecasts
from .._solvers.choice import cost
from .._solvers.newton.continuation import Certify
from .._solvers.result import Certificate, Point, Result
from .._solvers.stopping import StoppingRule
from .._types import Floats
from .linear import LinearProblem

WIDE = 2  # columns for each row, from which the factor saves more than it costs
GRAM_BLOCK = 96  # rows multiplied at once: enough for BLAS, and few copies of a row of coefficients
FACTOR_TIME = 0.5  # if the factor takes more than this share of the time left, Newton's method works on X itself


class GramFactor:
    """L with L L' = X X', by pivoted Cholesky. Under the ridge penalty, the problem on the rows of L (rows x rank) is
    the problem on X, since an optimal B lies in the span of X's rows."""

    def __init__(self, rows: Rows) -> None:
        self.design, matrix, every = rows.design, rows.design.matrix, np.arange(rows.count)
        used, gram = np.flatnonzero(rows.weights), np.zeros((rows.count, rows.count))
        for block in np.array_split(used, -(-len(used) // GRAM_BLOCK)):
            products = Design(matrix, rows.team, len(block), self.design.shift)
            gram[np.ix_(used, block)] = products.product(matrix.source[block] - self.design.shift)[used]
        blocks = KernelSpec("precomputed", 0, 0, 0).between(gram, gram, rows.team)
        cholesky = PivotedCholesky(blocks, every, gram.diagonal(), seed=0)
        cholesky.extend(len(used))
        factor = cholesky.factor()
        self.columns, self.pivots = factor.columns, Landmarks(every, factor)

    def reduced(self, coefficients: Floats) -> Floats:
        """The coefficients on L that give the same scores. Both have the intercept, if any, in a last column."""
        intercepts = coefficients[:, len(self.design.shift) :]
        scores = self.design.product(coefficients)[self.pivots.rows] - intercepts.sum(axis=1)
        return np.hstack([self.pivots.whiten(scores.T), intercepts])

    def expanded(self, reduced: Floats) -> Floats:
        """The inverse of `reduced`."""
        amounts, rank = np.zeros((len(self.columns), len(reduced))), len(self.pivots.rows)
        amounts[self.pivots.rows] = self.pivots.coefficients(reduced[:, :rank]).T
        coefficients = self.design.transposed_product(amounts)
        coefficients[:, len(self.design.shift) :] = reduced[:, rank:]
        return _core.centred(coefficients)


class WideProblem(LinearProblem):
    """The certificate comes from X itself. If the Gram matrix has too few digits for it, Newton goes on with X."""

    rows: Rows
    factored: tuple[GramFactor, LinearProblem] | None = None

    def _newton_cost(self, curvature: float, cold: float) -> float:
        (m, columns), n = self.rows.shape, self.rows.count
        factor = 0 if self.factored else cost(Work().matrix_terms(n * n * (columns + n), False))
        relative = _core.is_relative(self.rows.loss)
        return factor + forecasts.newton(Size(n, m, n, n, False), curvature, cold, relative=relative)

    def _factor(self, rule: StoppingRule) -> None:
        rows, settings = self.rows, self.settings.for_newton()
        assert isinstance(self.penalty, Ridge)
        self.budget.require(40.0 * rows.count**2, "The Gram matrix", "Use solver='dual'.")
        with contextlib.suppress(DeadlineError), rule.share_of_time(FACTOR_TIME).enforced(rows.team):
            factor = GramFactor(rows)
            self.factored = factor, LinearProblem.of(factor.columns, rows.labels, rows.weights, settings, rows.team)

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        if self.factored is None:
            self._factor(rule)
        if self.factored is None:
            return super()._continue(certify, C, T, start, rule)
        factor, reduced = self.factored

        def certify_reduced(model: Floats, _: Bound) -> Certificate:
            assert reduced.rows.multipliers is not None
            bound = _core.dual_bound(self.rows, self.penalty, reduced.rows.multipliers.copy(), C, T)[0]
            return certify(factor.expanded(model), bound)

        start = start and replace(start, coefficients=factor.reduced(start.coefficients))
        first = reduced.solve(C, T, start, rule, certify_reduced)
        first = replace(first, point=replace(first.point, coefficients=factor.expanded(first.point.coefficients)))
        if first.status != "stalled" or rule.limit():
            return first
        second = super()._continue(certify, C, T, first.point, rule.after(first))
        return replace(second, history=first.history + second.history)
