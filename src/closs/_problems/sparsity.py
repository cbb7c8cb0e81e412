"""A linear problem under a penalty that makes coefficients exactly 0."""

import functools
import math
import time
from dataclasses import replace

import numpy as np

from .. import _core
from .._core import Bound, Rows, SparsePenalty, WorkingRows
from .._rows import WorkingSums
from .._solvers.newton.continuation import Certify, Continuation, continuation
from .._solvers.proximal.steps import ProximalSteps
from .._solvers.proximal.working_set import WorkingSetNewton, sparse_bound
from .._solvers.result import Certificate, Point, Result
from .._solvers.stopping import EXACT, StoppingRule
from .._system import memory
from .._types import Floats
from .linear import LinearProblem
from .problem import Settings

INTERCEPT_STEPS = 200  # for the model without features; it takes about 5 when warm, and 30 at T = 0
EMPTY_MARGIN = 1e-3  # below the C at which the first feature enters, so that no tolerance lets it in
COLD_EXACT = 1e-7  # the relative gap at which a lasso at T = 0 counts as exact, however little its features gain
# Coefficients whose effect on the scores is under these shares of tau are set to 0, tried in turn.
PRUNED_SHARES = (0.1, 0.01, 0.001)


class SparseProblem(LinearProblem):
    """It is solved by proximal Newton steps, under the same continuation as a ridge problem."""

    rows: WorkingSums
    penalty: SparsePenalty

    def __init__(self, rows: WorkingSums, shift: Floats, squares: Floats, settings: Settings) -> None:
        super().__init__(rows, shift, squares, settings)
        self.penalty = SparsePenalty(
            rows.team,
            len(shift),
            settings.l1_ratio,
            grouped=settings.sparsity == "features",
            # With two classes, a sum of zero is among the lasso's minimisers, and it is how such a model is stored.
            centred=settings.classes == 2 or not _core.is_relative(settings.loss),
            intercept=settings.intercept,
        )
        self.empty_models: dict[float, Result] = {}  # by temperature

    def largest_empty_C(self, temperature: float) -> float:
        """A C at which the model has no features, in the problem's own weights; infinite if it never has any.

        At T > 0 it is the largest, but for EMPTY_MARGIN. At T = 0 the multipliers are not unique, and it can be less.
        """
        rows, m = self.rows, self.settings.classes
        assert isinstance(rows, Rows)
        multipliers = self._empty_model(temperature).point.multipliers
        assert multipliers is not None
        _, gradient = rows.dual_terms(multipliers.reshape(m, m)[:, rows.labels], None, temperature)
        largest = float(self.penalty.duals(gradient)[0].max())
        return (1 - EMPTY_MARGIN) * self.penalty.l1 / largest if largest > 0 else math.inf

    def certificate(self, model: Floats, C: float, T: float, bound: Bound, rule: StoppingRule) -> Certificate:
        if isinstance(self.newton, WorkingSetNewton):
            self.newton.use_all_columns()
        return super().certificate(model, C, T, bound, rule)

    def _empty_model(self, temperature: float) -> Result:
        """The best model without features, at C = 1. Each class's rows then count as one."""
        if temperature not in self.empty_models:
            m, settings = self.settings.classes, replace(self.settings, solver="newton-cg", l1_ratio=0.0)
            labels = np.arange(m, dtype=np.int32)
            problem = LinearProblem.of(np.zeros((m, 1)), labels, self.rows.class_weights, settings, self.rows.team)
            rule = StoppingRule(EXACT, INTERCEPT_STEPS, time.perf_counter())
            self.empty_models[temperature] = problem.solve(1.0, temperature, None, rule)
        return self.empty_models[temperature]

    def _remove_drift(self, coefficients: Floats) -> None:
        """Takes from each column its mean over the entries that are not 0. The zeros stay."""
        if self.penalty.centred:
            used = np.flatnonzero(coefficients.any(axis=0))
            table = coefficients[:, used]
            coefficients[:, used] = table - (table != 0) * (table.sum(axis=0) / np.count_nonzero(table, axis=0))

    def _published(self, coefficients: Floats) -> Floats:
        model = super()._published(coefficients)
        if self.rows.intercept and not self.penalty.centred:
            model[:, -1] -= model[:, -1].mean()
        return model

    def _newton_bytes(self) -> float:
        """Few tables hold all the columns. Sparse rows are copied twice by column, and packed once."""
        (m, columns), rows = self.rows.shape, self.rows
        n = rows.count * isinstance(rows, Rows)
        return 8 * (m * (6 * n + 6 * columns) + 4 * n + 6 * m * m + (rows.order == "F") * 3 * n * rows.row_entries)

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        # The lasso's conjugate is 0, so only this tells the rule what the features gain. Its own estimate is exact for
        # logistic regression.
        settings = self.settings
        if (settings.loss, settings.margin, settings.intercept) != ("crammer_singer", 0, True):
            rule = replace(rule, intercept_only=C * self._empty_model(T).certificate.bound.value)
        # The multipliers are exp(violation / tau), so they are rounded by epsilon / tau, and the lasso's bound is
        # linear in that. As tau must itself fall to about the gap, none much under sqrt(epsilon) can be proved.
        if COLD_EXACT * settings.margin > T:
            rule = replace(rule, exact=max(rule.exact, settings.l1_ratio * COLD_EXACT))
        result = super()._continue(certify, C, T, start, rule)
        return self._pruned(result, certify, rule) if result.status == "converged" and result.point.tau > 0 else result

    def _bound(self, C: float, T: float) -> Bound:
        return sparse_bound(self.rows, self.penalty, C, T, predicted=False)[0]

    def _on_sample(self, rows: WorkingRows, squares: Floats) -> LinearProblem:
        return SparseProblem(rows, np.zeros_like(self.shift), squares, self.settings)

    def _pruned(self, result: Result, certify: Certify, rule: StoppingRule) -> Result:
        """Where the dual has many solutions, as it can at T = 0, a coefficient may only tend to 0 with tau. So the
        smallest are set to 0, if the model is still certified without them."""
        coefficients, features = result.point.coefficients, len(self.squares)
        used = np.flatnonzero(coefficients[:, :features].any(axis=0))
        table = coefficients[:, used]
        sizes = np.abs(table).max(axis=0, keepdims=True) if self.penalty.grouped else np.abs(table)
        effects = sizes * np.sqrt(self.squares[used] / self.rows.total_weight)  # on the scores, in root mean square
        tried = table != 0
        for share in PRUNED_SHARES:
            kept = (table != 0) & (effects > share * result.point.tau)
            if np.array_equal(kept, tried) or np.array_equal(kept, table != 0):
                continue
            pruned, tried = coefficients.copy(order="K"), kept
            pruned[:, used] = table * kept
            certificate = certify(pruned, result.certificate.bound)
            if rule.is_converged(certificate):
                return replace(result, point=replace(result.point, coefficients=pruned), certificate=certificate)
        return result

    def _prepare_newton(self, C: float) -> tuple[WorkingSetNewton, Continuation]:
        needed = self._newton_bytes()
        self.budget.require(needed, "Newton's method", memory.FEWER_CLASSES)
        self.rows.prepare(1 / (self._column_squares() + 1 / C))
        newton = WorkingSetNewton(self.rows, self.penalty, self.squares, self.settings.seed)
        return newton, functools.partial(continuation, newton, ProximalSteps(self.settings.solver))
