"""Newton's method on the exact kernel problem, through a factor of the kernel matrix.

With K = L L' + E, the models that rest on the factor's pivot rows are the linear models in the features L. Newton's
method solves that linear problem. Its multipliers, with coefficients beta, also bound the kernel problem, once
beta'E beta / 2 is taken off their dual objective. The factor grows until that is small beside the gap allowed.
"""

import math
import time
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from ... import _core
from ..._core import Bound
from ..._solvers import costs
from ..._solvers.result import NO_BOUND, Point, Result
from ..._solvers.stopping import StoppingRule
from ..._types import Floats, Indices
from ..linear import LinearProblem
from ..problem import Settings
from .certificate import DEVIATIONS, Certifier
from .factor import Landmarks, PivotedCholesky
from .nystrom import LandmarkProblem
from .support import projected, support_sets

LINEAR_SHARE = 0.7  # of the gap allowed, for the linear problem; E may take the rest
# Before any multipliers are known, the factor grows until E's mean diagonal is under both of these. The first is in
# units of tol (margin + T) / C, at which rows with multipliers near 1 leave a term about as large as the gap allowed.
FIRST_RESIDUAL, FIRST_RESIDUAL_SHARE = 0.3, 1e-3
RESIDUAL_AIM = 0.1  # of the gap allowed, for E's term when the factor has to grow again
TIGHTENING, MOST_TIGHTENINGS = 0.2, 3  # of the linear problem's gap, when rounding spoils its model
FACTOR_TIME = 0.3  # of the time left under max_time: the rest is for Newton to find a usable model
PROBE_GROWTH = 1.4  # of the rank, between looks at whether a factor would be good enough
FIRST_SAMPLE, SAMPLE_PER_COLUMN = 96, 2  # rows of a sample on which a rank is tried first
PROBE_SHARE = 0.05  # of the budget, that trying a sample may take
IMPORTANCE_FLOOR = 1e-3  # of the mean, for rows whose multipliers are 0 and may not stay so


class FactoredNewton:
    """Its points have a coefficient for each of the caller's rows. The factor never passes `most_rank` columns."""

    def __init__(self, certifier: Certifier, settings: Settings, most_rank: int) -> None:
        self.certifier, self.blocks, self.rows, self.used = certifier, certifier.blocks, certifier.rows, certifier.used
        self.settings = settings.for_newton()
        self.cholesky = PivotedCholesky(self.blocks, self.used, certifier.diagonal, settings.seed)
        self.most_rank, self.next_probe = most_rank, 1.0
        self.rng = np.random.default_rng(settings.seed)
        self.problem: LandmarkProblem | None = None
        self.value_cost = costs.kernel_value(self.blocks.entries_per_row(), compiled=self.blocks.spec.compiled)

    def cost(self, rank: float, T: float) -> float:
        return costs.factored_newton(
            self.rows.count, self.rows.classes, rank, self.value_cost, cold=0.05 * self.rows.margin > T
        )

    def costs_less(self, budget: float, C: float, T: float, rule: StoppingRule) -> bool:
        """Whether a fit would cost less than `budget`, because the kernel's numerical rank is low enough."""
        full = min(self.blocks.rank_bound(), self.rows.count)
        if full <= self.most_rank and self.cost(full, T) <= budget:
            return True
        rank = math.ceil(self.next_probe)
        if rank > self.most_rank or self.cost(rank, T) > budget:
            return False
        while rank < self.most_rank and self.cost(rank * 1.1 + 1, T) <= budget:
            rank = min(int(rank * 1.1 + 1), self.most_rank)
        self.next_probe = min(rank * PROBE_GROWTH, self.most_rank) if rank < self.most_rank else rank + 1
        importance, target = self._first_target(C, T, rule)
        if self.cholesky.rank == 0:
            least = self._least_rank(rank, target / float(importance.sum()), budget)
            if least > rank:
                self.next_probe = max(self.next_probe, least)
                return False
        self._extend(rank, importance, target, rule)
        return float(importance @ self.cholesky.residual) <= target or self.cholesky.exhausted

    def _least_rank(self, rank: int, residual: float, budget: float) -> float:
        """A low estimate of the rank that leaves this mean residual, from samples of the rows. It stops once that is
        clearly above `rank`, or once a larger sample would take too much of `budget`."""
        n, size = self.rows.count, FIRST_SAMPLE
        while True:
            sample = self.used[self.rng.choice(n, min(size, n), replace=False)]
            block = self.blocks.values(sample, sample)
            scale = float(np.median(block.diagonal()))
            root, _, found, _ = dpstrf(block.T, tol=residual, overwrite_a=True)
            half = len(sample) // SAMPLE_PER_COLUMN
            if found <= half or len(sample) == n:
                return float(found)
            # The pivots seldom fall faster than geometrically.
            fall = math.log(min(root[half, half] ** 2 / max(scale, 1e-300), 0.99))
            least = max(half * math.log(max(residual / max(scale, 1e-300), 1e-16)) / fall, found)
            if least > rank:
                return float(least)
            size *= 2
            if costs.sample_factor(size, self.value_cost) > PROBE_SHARE * budget:
                return rank + 1.0

    def solve(self, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        self._extend(self.most_rank, *self._first_target(C, T, rule), rule)
        share, remaining, bound = LINEAR_SHARE, rule, NO_BOUND
        attempts: list[Result] = []
        while True:
            tighter = replace(remaining, tol=share * rule.tol, share_of_gain=share * rule.share_of_gain)
            result = self._solve_linear(C, T, start, tighter)
            remaining, start, model = remaining.after(result), result.point, self._model(result.point)
            allowed = rule.allowed_gap(result.certificate.objective, result.certificate.bound.penalty)
            terms, coefficients = self._implied(result.point)
            found, left_out = self._bound(result, terms, coefficients, allowed, rule)
            bound, scores = max(bound, found), self.certifier.scores(model)
            attempts.append(replace(result, certificate=self.certifier.certify(model, scores, C, T, bound, rule)))
            history = tuple(row for attempt in attempts for row in attempt.history)
            if rule.is_converged(attempts[-1].certificate):
                result = replace(attempts[-1], status="converged", history=history)
                return self._on_support_vectors(result, model, scores, coefficients, rule)
            if status := remaining.limit():
                break
            if left_out > RESIDUAL_AIM * allowed and self._grow(coefficients, RESIDUAL_AIM * allowed / left_out, rule):
                continue
            share *= TIGHTENING
            if result.status == "stalled" or left_out > allowed or share < TIGHTENING ** (MOST_TIGHTENINGS + 1):
                break
        best = min(attempts, key=lambda attempt: attempt.certificate.objective + attempt.certificate.rounding)
        certificate = best.certificate._replace(bound=bound)
        status = "converged" if rule.is_converged(certificate) else status or "stalled"
        return replace(best, certificate=certificate, status=status, history=history)

    def _grow(self, coefficients: Floats, reduction: float, rule: StoppingRule) -> bool:
        """Adds pivots, if it can, until E's term for these coefficients should have fallen by `reduction`."""
        importance = np.einsum("ij,ij->i", coefficients, coefficients)
        importance += IMPORTANCE_FLOOR * importance.mean()
        self._extend(
            self.most_rank, importance, float(importance @ self.cholesky.residual) * min(reduction, 0.25), rule
        )
        return self.problem is None

    def _first_target(self, C: float, T: float, rule: StoppingRule) -> tuple[Floats, float]:
        rows, squares = self.rows, np.square(self.rows.weights)
        target = FIRST_RESIDUAL * rule.tol * (rows.margin + T) / C * rows.total_weight
        return squares, min(target, FIRST_RESIDUAL_SHARE * float(squares @ self.certifier.diagonal))

    def _extend(self, rank: int, importance: Floats, target: float, rule: StoppingRule) -> None:
        cholesky, now, before = self.cholesky, time.perf_counter(), self.cholesky.rank
        if before == 0 or importance @ cholesky.residual > target:
            cholesky.extend(rank, importance, target, now + FACTOR_TIME * (rule.deadline - now))
        if cholesky.rank > before:
            self.problem = None

    def _solve_linear(self, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        rows = self.rows
        if self.problem is None:
            factor = self.cholesky.factor()
            linear = LinearProblem.of(factor.columns, rows.labels, rows.weights, self.settings, rows.team)
            self.problem = LandmarkProblem(linear, self.blocks, Landmarks(self.used, factor))
        linear = self.problem.linear
        return self.problem.solve(C, T, start, rule, lambda model, bound: linear.certificate(model, C, T, bound, rule))

    def _model(self, point: Point) -> Floats:
        """As the certifier takes it."""
        model = np.zeros((self.rows.classes, self.rows.count + 1))
        model[:, :-1] = point.coefficients[:, self.used]
        if self.rows.intercept:
            model[:, -1] = point.coefficients[:, -1]
        return model

    def _implied(self, point: Point) -> tuple[float, Floats]:
        """The dual objective's linear and entropy terms, and the coefficients (rows x classes), of the point's
        multipliers once they are feasible."""
        assert point.multipliers is not None
        multipliers = np.array(point.multipliers.T, order="C")
        terms = point.C * _core.feasible_terms(self.rows, multipliers.T, point.temperature)[0]
        coefficients = _core.implied_coefficients(self.rows, point.C, multipliers)
        if not _core.is_relative(self.rows.loss):
            coefficients -= coefficients.mean(axis=1, keepdims=True)
        return terms, coefficients

    def _bound(
        self, result: Result, terms: float, coefficients: Floats, allowed: float, rule: StoppingRule
    ) -> tuple[Bound, float]:
        """A bound for the kernel problem, and E's term in it. `terms` and `coefficients` are from `_implied`."""
        cholesky, rows, point = self.cholesky, self.rows, result.point
        penalty = 0.5 * float(np.square(cholesky.transposed @ coefficients).sum())
        spanned = cholesky.rank >= self.blocks.rank_bound()  # the residuals are then rounding
        roots = np.sqrt(np.maximum(cholesky.residual, 0)) * (not spanned)
        norms = np.sqrt(np.einsum("ij,ij->i", coefficients, coefficients))
        terms -= self._hidden_penalty(norms, point, spanned=spanned)
        # By the triangle inequality in E's norm, a row adds at most its length to sqrt(beta'E beta). So kernel values
        # are needed only for the longest rows, when the others' lengths take half of the room that the gap leaves.
        lengths = norms * roots
        left = allowed - (result.certificate.objective - terms + penalty)
        length, room = float(lengths.sum()), math.sqrt(1.8 * max(left, RESIDUAL_AIM * allowed))
        if length > room and time.perf_counter() < rule.deadline:
            order = np.argsort(lengths)
            totals = np.append(0, np.cumsum(lengths[order]))
            for share in (0.5, 0.1):
                short = max(int(np.searchsorted(totals, share * room)) - 1, 0)
                long = np.sort(order[short:])
                computed = self._residual_norm(long, coefficients[long])
                length = min(length, totals[short] + computed)
                if length <= room or computed > (1 - share / 5) * room:
                    break
        bound = Bound(terms - penalty - 0.5 * length**2, penalty)
        # The linear problem's best bound may come from earlier multipliers, of which only the domain is known.
        largest = point.C * rows.classes * rows.weights
        most = 0.5 * float(largest @ roots) ** 2 + self._hidden_penalty(largest, point, spanned=spanned)
        earlier = Bound(result.certificate.bound.value - most, result.certificate.bound.penalty)
        return max(bound, earlier, NO_BOUND), 0.5 * length**2

    def _hidden_penalty(self, norms: Floats, point: Point, *, spanned: bool) -> float:
        """The part of beta'K beta / 2 that the rounding of K may hide, given the norm of each row's coefficients.

        Residuals cannot show it: a huge offset can round whole features away, and leave residuals of exactly 0. If the
        factor spans K, no feature is lost, and only the values between the rows and the model's pivots count.
        """
        size = float(np.linalg.norm(norms * self.certifier.norms))
        other = float(np.linalg.norm(point.coefficients[:, self.used] * self.certifier.norms)) if spanned else size
        return 0.5 * DEVIATIONS * self.blocks.rounding() * size * other

    def _residual_norm(self, chosen: Indices, coefficients: Floats) -> float:
        """sqrt(beta'E beta) for coefficients of these rows alone, with its rounding."""
        rows, scores = self.used[chosen], np.zeros((self.rows.classes, len(chosen)))
        self.blocks.add_scores(rows, coefficients, rows, scores)
        whole = np.zeros((self.rows.count, self.rows.classes))
        whole[chosen] = coefficients
        explained = float(np.square(self.cholesky.transposed @ whole).sum())
        sizes = float((self.certifier.diagonal[chosen] @ np.square(coefficients)).sum())
        rounding = DEVIATIONS * self.blocks.rounding() * (sizes + explained)
        return math.sqrt(max(float(np.vdot(coefficients.T, scores)) - explained, 0) + rounding)

    def _on_support_vectors(
        self, result: Result, model: Floats, scores: Floats, implied: Floats, rule: StoppingRule
    ) -> Result:
        """The same result with a model that rests on the support vectors, if one passes too."""
        certifier, point = self.certifier, result.point
        for support in support_sets(certifier, model, scores, point.temperature, rule.tol):
            if time.perf_counter() >= rule.deadline:
                break
            # Each support vector gets its multipliers' coefficients, unless certifying so many would double the cost.
            cheap = 2 * len(support) * self.rows.count * self.value_cost <= self.cost(self.cholesky.rank, 0)
            residual = float(self.cholesky.residual.mean()) / 10
            moved = projected(certifier, model, support, implied if cheap else None, residual, self.most_rank)
            bound = result.certificate.bound
            certificate = certifier.certify(moved, certifier.scores(moved), point.C, point.temperature, bound, rule)
            if rule.is_converged(certificate):
                coefficients = point.coefficients.copy()
                coefficients[:, self.used] = moved[:, :-1]
                return replace(result, point=replace(point, coefficients=coefficients), certificate=certificate)
        return result
