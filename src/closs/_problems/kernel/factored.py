"""Newton's method on the exact kernel problem, through a factor of the kernel matrix.

With K = L L' + E, the models that rest on the factor's pivot rows are the linear models in the features L. Newton's
method solves that linear problem. Its multipliers, with coefficients beta, also bound the kernel problem, once
beta'E beta / 2 is taken off their dual objective. The factor grows until that is small beside the gap allowed.
"""

import contextlib
import functools
import math
import time
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from ... import _core
from ..._core import Bound, DeadlineError, Size
from ..._kernels.factor import Landmarks, PivotedCholesky
from ..._solvers import forecasts
from ..._solvers.choice import cost
from ..._solvers.kernel.certificate import DEVIATIONS, Certifier
from ..._solvers.result import NO_BOUND, Point, Result
from ..._solvers.stopping import StoppingRule
from ..._types import Floats, Indices
from ..linear import LinearProblem
from ..problem import Settings
from .nystrom import LandmarkProblem
from .support import projected, support_sets

LINEAR_SHARE = 0.7  # the linear problem may take this share of the gap allowed, and E the rest
# Before any multipliers are known, the factor grows until E's mean diagonal is under both of these. The first is in
# units of tol (margin + T) / C, at which rows with multipliers near 1 leave a term about as large as the gap allowed.
FIRST_RESIDUAL, FIRST_RESIDUAL_SHARE = 0.3, 1e-3
RESIDUAL_AIM = 0.1  # when the factor has to grow again, E's term should fall to this share of the gap allowed
# When rounding spoils the model, the linear problem's gap falls by this factor, up to so many times.
TIGHTENING, MAX_TIGHTENINGS = 0.2, 3
# The factor may take this share of the time left. The rest is for Newton's method to find a usable model.
FACTOR_TIME = 0.3
FIRST_SAMPLE, SAMPLE_PER_COLUMN = 96, 2  # rows of a sample on which a rank is tried first
MAX_SAMPLE = 1000  # rows; LAPACK factors it in a fraction of a second, during which no limit is read
PROBE_SHARE = 0.05  # trying a sample may take this share of the cost to beat
PROMISING = 8  # if a low estimate is under the cost to beat by this factor, the factor itself is tried
USUAL_QUANTILE = 0.99  # a few heavier rows take a pivot each, and ask no more of the others
IMPORTANCE_FLOOR = 1e-3  # rows whose multipliers are 0, and may not stay so, get this share of the mean importance


class FactoredNewton:
    """Its points have a coefficient for each of the caller's rows. The factor never passes `most_rank` columns."""

    def __init__(self, certifier: Certifier, settings: Settings, most_rank: int) -> None:
        self.certifier, self.blocks, self.rows, self.used = certifier, certifier.blocks, certifier.rows, certifier.used
        self.settings = settings.for_newton()
        self.cholesky = PivotedCholesky(self.blocks, self.used, certifier.diagonal, settings.seed)
        self.most_rank = most_rank
        self.sample_pivots = np.empty(0)  # the falling residuals of a pivoted Cholesky factor of a sample of the rows
        self.rng = np.random.default_rng(settings.seed)
        self.problem: LandmarkProblem | None = None
        self.value_cost = cost(self.blocks.value_work())

    @functools.cached_property
    def usual_importance(self) -> float:
        """The sum of the rows' squared weights, with the few largest capped."""
        squares = np.square(self.rows.weights)
        return float(np.minimum(squares, np.quantile(squares, USUAL_QUANTILE)).sum())

    def _cost(self, rank: float, C: float, T: float) -> float:
        """The factor's missing columns, the linear problem on it, and the certificate."""
        rows, n = self.rows, self.rows.count
        size, cold = Size(n, rows.classes, rank + 1, rank + 1, False), forecasts.halvings(T, rows.margin)
        factor, held = (forecasts.pivoted_factor(n, each, self.value_cost) for each in (rank, self.cholesky.rank))
        fit = forecasts.newton(size, self.certifier.curvature(C, T), cold, relative=_core.is_relative(rows.loss))
        return max(factor - held, 0) + fit + 2 * n * rank * self.value_cost

    def forecast(self, C: float, T: float, rule: StoppingRule, to_beat: float) -> float:
        """The cost of a fit, which rests on the kernel's numerical rank. That is estimated on a sample of the rows,
        which grows while the answer is in doubt and it costs a small share of `to_beat`."""
        _, target = self._first_target(C, T, rule)
        full = min(self.blocks.rank_bound(), self.rows.count)
        if to_beat == math.inf and full <= self.most_rank:
            return self._cost(full, C, T)
        while True:
            rank, is_resolved = self._sample_rank(target / self.usual_importance)
            rank, size = min(max(rank, self.cholesky.rank, 1), full), max(2 * len(self.sample_pivots), FIRST_SAMPLE)
            if rank > self.most_rank:
                return math.inf
            low = self._cost(rank, C, T)
            if low > to_beat:
                return low
            if is_resolved or (len(self.sample_pivots) > 0 and PROMISING * low < to_beat):
                return self._confirmed_cost(C, T, rule, to_beat)
            if forecasts.pivoted_factor(size, size, self.value_cost) > PROBE_SHARE * to_beat or size > 2 * MAX_SAMPLE:
                return self._cost(full, C, T) if full <= self.most_rank else math.inf
            sample = self.used[self.rng.choice(self.rows.count, min(size, self.rows.count), replace=False)]
            root, _, found, _ = dpstrf(self.blocks.values(sample, sample).T, overwrite_a=True)
            self.sample_pivots = root.diagonal() ** 2 * (np.arange(len(sample)) < found)

    def _confirmed_cost(self, C: float, T: float, rule: StoppingRule, to_beat: float) -> float:
        """A sample misses outliers, each of which needs a column. So the factor itself is grown, while it may win."""
        cholesky, (importance, target) = self.cholesky, self._first_target(C, T, rule)
        while (low := self._cost(cholesky.rank, C, T)) <= to_beat and importance @ cholesky.residual > target:
            self.problem = None
            if not cholesky.add_block(self.most_rank, importance) or time.perf_counter() > rule.deadline:
                return low if cholesky.exhausted else math.inf
        return low

    def _sample_rank(self, residual: float) -> tuple[float, bool]:
        """The rank that leaves this residual, and whether the sample is large enough to show it. If it is not, the
        estimate is a low one."""
        pivots = self.sample_pivots
        found, half = int(np.count_nonzero(pivots > residual)), len(pivots) // SAMPLE_PER_COLUMN
        if found <= half or len(pivots) == self.rows.count:
            return found, len(pivots) > 0
        # The pivots seldom fall faster than geometrically.
        fall = math.log(min(pivots[half] / pivots[0], 0.99))
        return max(half * math.log(max(residual / pivots[0], 1e-16)) / fall, found), False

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
                with contextlib.suppress(DeadlineError), rule.enforced(self.rows.team):
                    result = self._on_support_vectors(result, model, scores, coefficients, rule)
                return result
            if status := remaining.limit():
                break
            if left_out > RESIDUAL_AIM * allowed and self._grow(coefficients, RESIDUAL_AIM * allowed / left_out, rule):
                continue
            share *= TIGHTENING
            if result.status == "stalled" or left_out > allowed or share < TIGHTENING ** (MAX_TIGHTENINGS + 1):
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
        cholesky, before = self.cholesky, self.cholesky.rank
        if before == 0 or importance @ cholesky.residual > target:
            cholesky.extend(rank, importance, target, rule.share_of_time(FACTOR_TIME).deadline)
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
        order = np.argsort(lengths)
        totals = np.append(0, np.cumsum(lengths[order]))
        with contextlib.suppress(DeadlineError), rule.enforced(rows.team):
            for share in (0.5, 0.1) if length > room else ():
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
            # Each support vector gets its multipliers' coefficients, unless certifying so many would double the cost.
            cheap = 2 * len(support) * self.rows.count * self.value_cost <= self._cost(self.cholesky.rank, point.C, 0)
            residual = float(self.cholesky.residual.mean()) / 10
            moved = projected(certifier, model, support, implied if cheap else None, residual, self.most_rank)
            bound = result.certificate.bound
            certificate = certifier.certify(moved, certifier.scores(moved), point.C, point.temperature, bound, rule)
            if rule.is_converged(certificate):
                coefficients = point.coefficients.copy()
                coefficients[:, self.used] = moved[:, :-1]
                return replace(result, point=replace(point, coefficients=coefficients), certificate=certificate)
        return result
