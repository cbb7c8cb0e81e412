"""A fit of many rows in a few passes over them. Newton's method runs only on samples.

A pilot sample gives the first coefficients B0. Each round then makes one pass, which finds the loss L and its gradient
at B0, and draws a sample S in which row i has a chance p_i that follows its curvature. The next coefficients minimise

    R(B) + C sum_{i in S} (w_i / p_i) loss_i(B) + a linear term,

where the linear term gives the sum the value and gradient of L at B0 (Shamir, Srebro and Zhang 2014). The sample then
errs only in the curvature, so a round divides the error by about its rows for each coefficient. Along a direction in
which the sample has no curvature, only R would stop the linear term, and far too late. So under the ridge a proximal
term, mu R(B - B0), keeps the move small beside B0.

A sample cannot stand for the kinks of the hinge. So a cold fit works at a temperature t > T, which falls until solving
at t would leave a small enough gap at T. The sample then closes in on the rows near a kink, as in the method of Portnoy
and Koenker (1997).

Without the factors 1 / p_i, the same problem is a lower bound on the whole one: each row outside S is replaced by its
tangent at B0. So its multipliers, with those of the other rows at B0, are a good dual point. The certificate is then
computed from all the rows, as after any other solver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._core import Bound, Design, Matrix, Penalty, Ridge
from ..._rows import RowSums
from ..._system import memory
from ..._types import Floats
from ..newton.continuation import Certify
from ..result import NO_BOUND, Certificate, Point, Result
from ..stopping import Progress, StoppingRule
from .samples import Chances, Sample, Sampler
from .surrogate import SurrogateRows, UnboundedError

ROWS_PER_COEFFICIENT, MIN_ROWS = 100, 10_000  # in a sample
MAX_FIRST_SHARE = 0.125  # of the rows: if a sample needs more, Newton's method on all of them is as fast
USUAL_SHARE = 1 / 32  # of the rows: solving a sample of this size costs about as much as a pass
MAX_USUAL_BYTES = 128e6  # unless it would take more than this
MAX_SHARE = 0.25  # of the rows: rather than grow its samples beyond this, the fit goes on with all of them
MAX_EXCESS = 3  # the most rows to keep of a sample, in multiples of those asked for
MIN_GAIN = 4  # a round should divide the error by this; otherwise the samples double
GRADIENT_SHARE = 0.1  # of a sample, for the rows with a gradient but no curvature, and as much again for any row
FIRST_TEMPERATURE, MAX_COOLING = 0.1, 2.5  # of a cold fit, in margins; and the most that a round divides it by
FIRST_SPREAD = 0.1  # in margins: about the error in the pilot's scores
PILOT_GAP_SHARE = 0.2  # of the pilot's own noise; a looser fit leaves rare columns far off
CERTAIN_CHANCE, FAST_COOLING = 0.9, 10  # once rows near a kink have that chance, the sample is no longer a limit
SMOOTHING_SHARE = 0.4  # of the gap allowed, for working above T
GAP_SHARE = 0.05  # of the gap allowed, for each sample's own
ERROR_SHARE = 0.001  # of the error before the last round: the next cannot leave much less
PROXIMAL_SHARE = 0.05  # of the error before the last round: the proximal term's value for a move as long as B0
SAFE_MOVE = 0.3  # as a share of the length of B0
# Working at t leaves a gap at T that falls as t^2, or only as t if rows pile up on kinks. If it falls more slowly than
# this power, and is still so many times what is allowed, the fit goes on with all the rows.
MIN_COOLING_POWER, MAX_SLOW_EXCESS = 1.5, 10
MAX_STEPS = 60  # of Newton's method on one sample


def sample_size(rows: RowSums, budget: memory.Budget) -> float | None:
    """The rows to draw in a round. None if samples would save nothing or not fit, or if the rows are not stored."""
    needed = max(ROWS_PER_COEFFICIENT * math.prod(rows.shape), MIN_ROWS)
    if needed > MAX_FIRST_SHARE * rows.count or not (rows.allows_single or rows.order == "F"):
        return None
    size = max(needed, min(USUAL_SHARE * rows.count, MAX_USUAL_BYTES / _row_bytes(rows)))
    return size if _fits(size, rows, budget) else None


def _fits(size: float, rows: RowSums, budget: memory.Budget) -> bool:
    """A sample is drawn while the last one is still held."""
    return size <= MAX_SHARE * rows.count and budget.fits(2 * MAX_EXCESS * size * _row_bytes(rows))


def _row_bytes(rows: RowSums) -> float:
    """What a sampled row takes, with its state in Newton's method."""
    return 12 * rows.row_entries + 64 * rows.shape[0]


@dataclass(frozen=True)
class Whole:
    """What the rounds need of the problem on all the rows."""

    rows: RowSums
    sampler: Sampler
    shift: Floats
    squares: Floats  # of each column, the intercept's included
    penalty: Penalty
    solve: Callable[[SurrogateRows, float, float, Point | None, StoppingRule], Result]  # on other rows, at C and T
    bound: Callable[[], Bound]  # from the multipliers that the rows hold
    certify: Certify
    budget: memory.Budget


class Rounds:
    """One fit at (C, T)."""

    def __init__(self, whole: Whole, size: float, C: float, T: float, seed: int, rule: StoppingRule) -> None:
        self.whole, self.size, self.C, self.T, self.seed, self.rule = whole, size, C, T, seed, rule
        self.temperature = max(T, FIRST_TEMPERATURE * whole.rows.margin)  # t
        self.spread = FIRST_SPREAD * whole.rows.margin  # how far the scores may yet move, which widens the sample
        self.max_cooling, self.expected_excess = MAX_COOLING, math.inf
        self.proximal_share = PROXIMAL_SHARE
        self.effort = 1.0  # of the last SurrogateRows
        self.progress, self.best_bound = Progress(rule, math.inf), NO_BOUND

    def run(self, start: Point | None) -> Result:
        """A result that has "stalled" is a start for Newton's method on all the rows."""
        whole, C = self.whole, self.C
        surrogate, found = self._pilot(start)
        trial = best = found.point.coefficients
        least, error = math.inf, self._pilot_error(surrogate) * found.certificate.objective
        allowed, last_decrease = self._allowed(trial, found.certificate.objective), math.inf
        while _fits(self.size, whole.rows, whole.budget) and not self.progress.limit():
            excess = float(self._smoothing_gaps(surrogate, trial).sum()) / (SMOOTHING_SHARE * allowed or 1)
            if excess > max(self.expected_excess, MAX_SLOW_EXCESS):
                best = trial
                break
            if excess > 1:
                self._cool(excess)
                last_decrease = math.inf
            chances, curvature = self._chances(surrogate, trial)
            loss, gradient, sample = whole.sampler.survey(trial, self.temperature, chances)
            objective = whole.penalty.value(trial) + C * loss
            self.progress.record(1, self.temperature, objective)
            self.progress.show(Certificate(objective, self.best_bound).gap)
            if objective > least + allowed or len(sample.labels) == 0:
                self.size, trial = MIN_GAIN * self.size, best
                continue
            best, least, allowed = trial, objective, self._allowed(trial, objective)

            # Surrogates are raised by the objective, which keeps them positive unless they are unbounded.
            raised, surrogate = loss + objective / C, self._rows(sample, sample.factors)
            tol = max(GAP_SHARE * allowed, ERROR_SHARE * error) / (2 * objective)
            solved = self._solve_near(surrogate, best, raised, gradient, tol, max(error, allowed))
            if solved is None:
                self.size *= MIN_GAIN
                continue
            found, trial = solved, solved.point.coefficients
            error = max(2 * objective - found.certificate.objective, 0)  # of `best`, as the sample sees it

            # The tangents leave a gap of between that error, and that error over the chance of a row with curvature.
            gaps = self._smoothing_gaps(surrogate, trial)
            left = allowed - gaps.sum()
            is_certain = gaps @ (1 / sample.factors) > CERTAIN_CHANCE * gaps.sum()
            self.max_cooling = FAST_COOLING if is_certain else MAX_COOLING
            chance = max(self.size / whole.rows.count, float(np.median(1 / sample.factors)) / MIN_GAIN)
            if error < math.sqrt(chance) * left:
                tangents = self._rows(sample, 1)
                lower = self._solve(tangents, best, raised, gradient, GAP_SHARE * allowed / (2 * objective))
                is_close = lower and found.certificate.objective - lower.certificate.bound.value < left
                if is_close and (result := self._certified(found, tangents.multipliers)):
                    return result
                error = max(error, chance * allowed)
            if MIN_GAIN * error > last_decrease:
                self.size *= 2
            last_decrease, self.spread = error, math.sqrt(error * self.temperature / (2 * C * curvature))
        point = Point(best, C, self.T, self.temperature - self.T)
        return self.progress.result(point, whole.certify(best, self.best_bound), found.solver)

    def _allowed(self, coefficients: Floats, objective: float) -> float:
        penalty = self.whole.penalty
        return self.rule.allowed_gap(objective, penalty.value(coefficients) if isinstance(penalty, Ridge) else 0)

    def _pilot(self, start: Point | None) -> tuple[SurrogateRows, Result]:
        """A sample, half of which the classes share equally, and its solution. That is `start` itself, unless the
        sample gains more than it would by fitting its own noise."""
        rows = self.whole.rows
        size = max(self.size / 2, min(self.size, USUAL_SHARE * rows.count))
        by_class = size / 2 * (1 / (rows.shape[0] * rows.class_weights) + 1 / rows.total_weight)
        sample = self.whole.sampler.draw(by_class, self.seed)
        pilot = self._rows(sample, sample.factors)
        noise = self._pilot_error(pilot)
        start = start and replace(start, multipliers=None)
        found = self.whole.solve(pilot, self.C, self.temperature, start, self._rule(PILOT_GAP_SHARE * noise))
        self.effort = pilot.effort
        pilot.use_columns(None)
        if start:
            loss = pilot.measure(start.coefficients, self.temperature)
            objective = self.whole.penalty.value(start.coefficients) + self.C * loss
            if objective < (1 + 2 * noise) * found.certificate.objective:
                found = replace(found, point=start)
        return pilot, found

    @staticmethod
    def _pilot_error(pilot: SurrogateRows) -> float:
        """About the relative error of a sample's own optimum."""
        return math.prod(pilot.shape) / max(pilot.count, 1)

    def _rows(self, sample: Sample, factors: Floats | float) -> SurrogateRows:
        rows = self.whole.rows
        design = Design(Matrix(sample.X), rows.team, rows.shape[0], self.whole.shift, rows.intercept)
        return SurrogateRows(design, sample.labels, sample.weights * factors, rows.loss, rows.margin, self.effort)

    def _rule(self, tol: float) -> StoppingRule:
        return StoppingRule(tol, MAX_STEPS, self.rule.started, self.rule.deadline, exact=1)

    def _solve_near(
        self, rows: SurrogateRows, centre: Floats, loss: float, gradient: Floats, tol: float, error: float
    ) -> Result | None:
        """With a proximal term in proportion to the last `error`. If the move is longer than `centre`, that term is
        raised, for the later rounds too, and the sample is solved again. Such a move falls as 1 / (1 + mu)."""
        penalty = self.whole.penalty
        size = penalty.value(centre) if isinstance(penalty, Ridge) else 0
        if not (size > 0 and error > 0):
            return self._solve(rows, centre, loss, gradient, tol)
        mu = self.proximal_share * error / size
        result = self._solve(rows, centre, loss, gradient, tol, mu)
        length = math.sqrt(penalty.value(result.point.coefficients - centre) / size) if result else 0
        if length <= 1:
            return result
        mu = (1 + mu) * length / SAFE_MOVE
        self.proximal_share = mu * size / error
        return self._solve(rows, centre, loss, gradient, tol, mu)

    def _solve(
        self, rows: SurrogateRows, centre: Floats, loss: float, gradient: Floats, tol: float, mu: float = 0.0
    ) -> Result | None:
        """Solves the sample, matched to this loss and gradient at `centre`. None if the problem is unbounded.

        R(B) + mu R(B - centre) is (1 + mu) R(B) less a linear term, so with it the problem is one at a smaller C.
        """
        C, t = self.C, self.temperature
        pull = centre * (mu / C) * (np.arange(centre.shape[1]) < len(self.whole.shift))
        rows.match(centre, t, loss - mu * self.whole.penalty.value(centre) / C, gradient - pull)
        # A start from another temperature resumes at half of that.
        start = Point(centre, C / (1 + mu), 2 * math.hypot(t, self.spread), is_trusted=True)
        try:
            result = self.whole.solve(rows, start.C, t, start, self._rule(tol))
        except UnboundedError:
            return None
        finally:
            self.effort = rows.effort
            rows.use_columns(None)
        return replace(
            result, certificate=result.certificate._replace(objective=(1 + mu) * result.certificate.objective)
        )

    def _smoothing_gaps(self, sample: SurrogateRows, coefficients: Floats) -> Floats:
        """Each row's part of the gap at T of the optimum at t. That is loss(T) - loss(t) + (t - T) loss'(t), since the
        derivative in the temperature is the entropy."""
        t, T, step = self.temperature, self.T, 1e-3 * self.temperature
        if t == T:
            return np.zeros(sample.count)
        scores = sample.design.product(coefficients)
        cold, warm, warmer = (sample.formula("value", scores, temperature) for temperature in (T, t, t + step))
        return self.C * sample.weights * (cold - warm + (t - T) * (warmer - warm) / step)

    def _cool(self, excess: float) -> None:
        """Lowers t, whose gap at T is `excess` times what it may be."""
        lower = max(self.temperature / min(math.sqrt(2 * excess), self.max_cooling), self.T)
        self.expected_excess = excess * (lower / self.temperature) ** MIN_COOLING_POWER
        self.spread, self.temperature = max(self.spread, (self.temperature - lower) / 4), lower

    def _chances(self, sample: SurrogateRows, coefficients: Floats) -> tuple[Chances, float]:
        """A row's chance follows its share of each diagonal entry of the Hessian, which the last sample estimates. So
        every class and column gets its rows, however rare. Also returns the rows' total curvature."""
        whole, rows = self.whole, self.whole.rows
        smoothing = self.temperature  # which saves the pass a second evaluation of the loss
        if self.spread > smoothing / 2:
            smoothing = math.hypot(smoothing, self.spread)
        scores, weights = sample.design.product(coefficients), sample.weights[:, None]
        curvature = weights * sample.formula("hessian_diagonal", scores, smoothing)
        pull = weights * np.abs(sample.formula("gradient", scores, self.temperature))
        total = max(curvature.sum(), 1e-9 * rows.total_weight)
        share = GRADIENT_SHARE * total / max(pull.sum(), total)
        floors = (share * pull.sum(axis=0) + 1e-3 * total / len(coefficients)) / rows.total_weight
        diagonal = sample.design.transposed_product(curvature + share * pull, "squares")
        diagonal += np.outer(floors, whole.squares) + isinstance(whole.penalty, Ridge) * smoothing / self.C
        metric = self.size / diagonal.size / np.where(diagonal > 1e-290, diagonal, np.inf)
        seed = self.seed + len(self.progress.history)
        return Chances(metric, floors, smoothing, share, seed, MAX_EXCESS * self.size), total

    def _certified(self, found: Result, multipliers: Floats) -> Result | None:
        """The result, if the point that was `found` is certified once the last sample has these multipliers."""
        whole, coefficients = self.whole, found.point.coefficients
        whole.sampler.set_multipliers(multipliers)
        self.best_bound = max(self.best_bound, whole.bound())
        certificate = whole.certify(coefficients, self.best_bound)
        if not self.rule.is_converged(certificate):
            return None
        point = Point(coefficients, self.C, self.T, found.point.tau + self.temperature - self.T, whole.rows.multipliers)
        return self.progress.result(point, certificate, found.solver)
