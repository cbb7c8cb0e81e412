"""Newton's method on the exact kernel problem, through a factor of the kernel matrix.

With K = L L' + E, the models that rest on the factor's pivot rows are the linear models in the features L. Newton's
method solves that linear problem. Its multipliers, with coefficients beta, also bound the kernel problem, once
beta'E beta / 2 is taken off their dual objective. The factor grows until that is small beside the gap allowed.
"""

import math
import time
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from ... import _core
from ..._core import Bound
from ..._solvers import costs
from ..._solvers.result import Certificate, Iteration, Point, Result
from ..._solvers.stopping import StoppingRule
from ..._types import Floats, Indices
from ..linear import LinearProblem
from ..problem import Settings
from .certificate import DEVIATIONS, Certifier
from .factor import Landmarks, PivotedCholesky
from .nystrom import LandmarkProblem

LINEAR_SHARE = 0.7  # of the gap allowed, for the linear problem; E may take the rest
# Before any multipliers are known, the factor grows until E's mean diagonal is under both of these. The first is in
# units of tol (margin + T) / C, at which rows with multipliers near 1 leave a term about as large as the gap allowed.
FIRST_RESIDUAL, FIRST_RESIDUAL_SHARE = 0.3, 1e-3
RESIDUAL_AIM = 0.1  # of the gap allowed, for E's term when the factor has to grow again
CRUDE_SHARE = 0.03  # of the gap allowed, for the rows whose part in that term is bounded and not computed
TIGHTENING, MOST_TIGHTENINGS = 0.2, 3  # of the linear problem's gap, when rounding spoils its model
FACTOR_TIME = 0.3  # of the time left under max_time: the rest is for Newton to find a usable model
PROBE_GROWTH, MOST_PROBE_GROWTH = 1.4, 6  # of the rank, between looks at whether the factor is good enough
NEAR_MARGIN = 0.3  # of margin x sqrt(tol): rows this near to having a loss may support
SUPPORT_ATTEMPTS = 3  # each takes in rows four times as far from the margin
SUPPORT_COST = 1.0  # of Newton's own, that giving every support vector its multiplier's coefficient may take


class FactoredNewton:
    """Its points have a coefficient for each of the caller's rows. The factor never passes `most_rank` columns."""

    def __init__(self, certifier: Certifier, settings: Settings, most_rank: int) -> None:
        self.certifier, self.blocks, self.rows, self.used = certifier, certifier.blocks, certifier.rows, certifier.used
        self.settings = settings if settings.solver != "auto" else replace(settings, solver="newton")
        self.cholesky = PivotedCholesky(self.blocks, self.used, certifier.diagonal, settings.seed)
        self.most_rank, self.next_probe = most_rank, 1.0
        self.problem: LandmarkProblem | None = None
        self.value_cost = costs.kernel_value(self.blocks.entries_per_row(), compiled=self.blocks.spec.compiled)

    def cost(self, rank: float, T: float) -> float:
        return costs.factored_newton(
            self.rows.count, self.rows.classes, rank, self.value_cost, cold=0.05 * self.rows.margin > T
        )

    def costs_less(self, budget: float, C: float, T: float, rule: StoppingRule) -> bool:
        """Whether a fit would cost less than `budget`. To find out, it grows the factor to the rank that the budget
        would pay for, which takes a small part of that budget."""
        full = min(self.blocks.rank_bound(), self.rows.count)
        if full <= self.most_rank and self.cost(full, T) <= budget:
            return True
        rank = math.ceil(self.next_probe)
        if rank > self.most_rank or self.cost(rank, T) > budget:
            return False
        while rank < self.most_rank and self.cost(rank * 1.1 + 1, T) <= budget:
            rank = min(int(rank * 1.1 + 1), self.most_rank)
        importance, target = self._first_target(C, T, rule)
        self._extend(rank, importance, target, rule)
        left, whole = float(importance @ self.cholesky.residual), float(importance @ self.certifier.diagonal)
        if left <= target or self.cholesky.exhausted:
            return True
        # The residual seldom falls faster than geometrically, which says how much more rank is needed at least.
        growth = math.log(max(target / whole, 1e-16)) / min(math.log(left / whole), -1e-3)
        following = rank * min(max(growth, PROBE_GROWTH), MOST_PROBE_GROWTH)
        self.next_probe = min(following, self.most_rank) if rank < self.most_rank else following
        return False

    def solve(self, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        self._extend(self.most_rank, *self._first_target(C, T, rule), rule)
        share, remaining = LINEAR_SHARE, rule
        best: Result | None = None
        history: tuple[Iteration, ...] = ()
        while True:
            result = self._solve_linear(
                C, T, start, replace(remaining, tol=share * rule.tol, share_of_gain=share * rule.share_of_gain)
            )
            history, remaining, start = history + result.history, remaining.after(result), result.point
            model, allowed = (
                self._model(start),
                rule.allowed_gap(result.certificate.objective, result.certificate.bound.penalty),
            )
            bound, left_out, squares = self._bound(result, allowed, rule)
            bound = max(bound, best.certificate.bound) if best else bound
            scores = self.certifier.scores(model)
            certificate = self.certifier.certify(model, scores, C, T, bound, rule)
            if rule.is_converged(certificate):
                result = replace(result, certificate=certificate, status="converged", history=history)
                return self._on_support_vectors(result, model, scores, rule)
            if best is None or _worst_case(certificate) < _worst_case(best.certificate):
                best = replace(result, certificate=certificate)
            best = replace(best, certificate=best.certificate._replace(bound=bound), history=history)
            status = result.status
            if status in ("converged", "stalled"):
                status = (
                    "max_iter"
                    if remaining.max_iter < 1
                    else "max_time"
                    if time.perf_counter() >= rule.deadline
                    else "stalled"
                )
            if status != "stalled" or rule.is_converged(best.certificate):
                break
            rank = self.cholesky.rank
            if left_out > RESIDUAL_AIM * allowed:
                importance = squares + 1e-3 * squares.mean()  # the multipliers will move
                target = float(importance @ self.cholesky.residual) * min(RESIDUAL_AIM * allowed / left_out, 0.25)
                self._extend(self.most_rank, importance, target, rule)
            if self.cholesky.rank == rank:
                share *= TIGHTENING
                if result.status == "stalled" or left_out > allowed or share < TIGHTENING ** (MOST_TIGHTENINGS + 1):
                    break
        return replace(best, status="converged" if rule.is_converged(best.certificate) else status)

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

    def _bound(self, result: Result, allowed: float, rule: StoppingRule) -> tuple[Bound, float, Floats]:
        """A bound for the kernel problem, E's term in it, and each row's sum of squared coefficients."""
        cholesky, rows, point = self.cholesky, self.rows, result.point
        terms, coefficients = self._implied(point)
        squares = np.einsum("ij,ij->i", coefficients, coefficients)
        spanned = cholesky.rank >= self.blocks.rank_bound()  # the residuals are then rounding
        roots = np.sqrt(np.maximum(cholesky.residual, 0)) * (not spanned)
        # By the triangle inequality in E's norm, row i adds at most its `length` to sqrt(beta'E beta).
        lengths = np.sqrt(squares) * roots
        length, crude = float(lengths.sum()), math.sqrt(2 * CRUDE_SHARE * allowed)
        if length > 2 * crude and time.perf_counter() < rule.deadline:
            order = np.argsort(lengths)
            small = int(np.searchsorted(np.cumsum(lengths[order]), crude / 2))
            large = np.sort(order[small:])
            length = min(length, float(lengths[order[:small]].sum()) + self._residual_norm(large, coefficients[large]))
        penalty = 0.5 * float(np.square(cholesky.transposed @ coefficients).sum())
        bound = Bound(terms - penalty - 0.5 * length**2, penalty)
        # The linear problem's best bound may come from earlier multipliers, of which only the domain is known.
        longest = point.C * rows.classes * float(rows.weights @ roots)
        earlier = Bound(result.certificate.bound.value - 0.5 * longest**2, result.certificate.bound.penalty)
        return max(bound, earlier, Bound(0.0, 0.0)), 0.5 * length**2, squares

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

    def _on_support_vectors(self, result: Result, model: Floats, scores: Floats, rule: StoppingRule) -> Result:
        """The same result with a model that rests on rows on or inside the margin, if that passes too.

        The optimum lies in the span of those rows, whereas the pivots may lie anywhere. Above T = 0, where every row
        has a multiplier, it is tried only if it makes the model smaller.
        """
        rows, point = self.rows, result.point
        C, T, own = point.C, point.temperature, (rows.labels, np.arange(rows.count))
        scores = scores + model[:, -1:]
        violations = scores + rows.margin - (scores[own] if _core.is_relative(rows.loss) else 0)
        violations[own] = -np.inf
        nearness = violations.max(axis=0) + T * math.log(100 / rule.tol)
        pivots = model[:, :-1].any(axis=0)
        for attempt in range(SUPPORT_ATTEMPTS):
            near = nearness > -NEAR_MARGIN * math.sqrt(min(rule.tol, 1e-3)) * rows.margin * 4**attempt
            support = np.flatnonzero(near)
            if not len(support) or near[pivots].all() or (T > 0 and len(support) >= pivots.sum()):
                break
            if time.perf_counter() >= rule.deadline:
                break
            candidate = self._projected(model, point, support)
            certificate = self.certifier.certify(
                candidate, self.certifier.scores(candidate), C, T, result.certificate.bound, rule
            )
            if rule.is_converged(certificate):
                coefficients = point.coefficients.copy()
                coefficients[:, self.used] = candidate[:, :-1]
                return replace(result, point=replace(point, coefficients=coefficients), certificate=certificate)
        return result

    def _projected(self, model: Floats, point: Point, support: Indices) -> Floats:
        """The multipliers' own model on the rows `support`, corrected towards `model` within their span."""
        rows, certifier, sources = self.rows, self.certifier, self.used[support]
        projected = np.zeros_like(model)
        projected[:, -1] = model[:, -1]
        if 2 * len(support) * rows.count * self.value_cost <= SUPPORT_COST * self.cost(
            self.cholesky.rank, point.temperature
        ):
            projected[:, support] = self._implied(point)[1][support].T
        basis = PivotedCholesky(self.blocks, sources, certifier.diagonal[support], self.settings.seed)
        basis.extend(min(len(support), self.most_rank), target=float(self.cholesky.residual.mean()) * len(support) / 10)
        difference = (model - projected)[:, :-1]
        differing = np.flatnonzero(difference.any(axis=0))
        if basis.rank and len(differing):
            missing = np.zeros((rows.classes, basis.rank))
            self.blocks.add_scores(self.used[differing], difference[:, differing].T, sources[basis.pivots], missing)
            root = basis.transposed[:, basis.pivots]
            projected[:, support[basis.pivots]] += cho_solve((root, False), missing.T, check_finite=False).T
        projected = _core.centred(projected)
        if rows.classes == 2:  # the public attributes hold one row
            projected[0] = -projected[1]
        return projected


def _worst_case(certificate: Certificate) -> float:
    return certificate.objective + certificate.rounding
