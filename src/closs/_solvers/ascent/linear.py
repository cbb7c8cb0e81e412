"""Accelerated dual coordinate ascent on a linear problem with the ridge penalty.

Plain dual ascent needs passes in proportion to C |x|^2 / T. The accelerated proximal point method (Shalev-Shwartz and
Zhang 2014; Lin, Mairal and Harchaoui 2015) needs about the root of that. It adds (1/q - 1) |B - Y|^2 / 2 to the
objective, which makes it the same problem at q C, about a centre Y. With V the coefficients (classes x columns) that
the multipliers (rows x classes) imply at C,

    B = (1 - q) Y + q V.

A round is one epoch on that problem, followed at low T by some over the active set. Then Y moves to
B + momentum (B - last B). The multipliers carry over, and certify B at the true C. The duality gap has two parts: the
rows' own gaps, which a smaller q closes sooner, and the residual |B - V|^2 / 2, which a larger one does. q is adjusted
to keep them in balance.

The constants were tuned on tf-idf text, word counts and embeddings, for C from 1 to 1,000.
"""

import math

import numpy as np

from ... import _core
from ..._core import Bound, Epochs, Ridge, Rows, ScoredRows, Work
from ..._types import Floats
from ..choice import cost
from ..newton.continuation import Certify
from ..newton.equations import size_of
from ..result import NO_BOUND, SUM_ROUNDING, Certificate, Point
from ..stopping import StoppingRule, extra_margin
from .driver import Round, intercept_settled, negligible_multiplier, rescaled
from .intercepts import ConstantColumn, Intercepts

CURRENT, CENTRE, LAST = range(3)  # the sets of coefficients that `Epochs` holds

# Below this share of the margin, a temperature is low: most multipliers are 0, so epochs over the active set pay.
# Momentum does not, since it stirs up the rows on the margin.
LOW_TEMPERATURE = 0.03
LOW_ROUNDS, LOW_PROGRESS = 4, 1 / 3  # progress is slow if this many rounds leave more than this share of the gap
LOW_BALANCE, LOW_MIN_Q = 0.3, 0.15  # q then falls, while the residual is under this share of the rows' gaps
# The first and the least curvature q C |x|^2 / T of a row's step. Any start from 10 to 30 is about as good. Much
# below the least, q swings up and down on a large problem, and the gap with it.
FIRST_CURVATURE, MIN_CURVATURE = 16, 6
Q_CHANGE = 1.25  # in one round
BALANCE = 1, 6  # the range in which to hold the residual over the rows' gaps
MOMENTUM_RAMP = 2  # k rounds after a restart the momentum is at most k / (k + this), as in Nesterov's method
# Momentum restarts at this many times the least gap. Smaller rises may be the sample's noise.
RESTART_RISE = 2
# The intercept moves as a feature with this share of the rows' typical |x|^2 would. A larger share slows the ascent,
# and a smaller one the intercept.
INTERCEPT_SHARE, LOW_INTERCEPT_SHARE = 0.1, 0.025
MIN_GAIN_SHARE, GAIN_REDUCTION, ACTIVE_EFFORT = 0.003, 0.01, 2.0  # for the active set; see epochs.h
RELAXATION = 1.3  # at T = 0; 1 and 1.6 take a tenth to a third more passes
EXTRA_MARGINS = 3  # times Newton's extra margin: the ascent's last iterate misses the margin at random
# A sample of this share of the rows, and at least so many, estimates the gap to about a third.
SAMPLE_SHARE, MIN_SAMPLE = 1 / 16, 256
CERTIFY_AT = 0.9  # the certificate is computed once that estimate is under this share of the gap allowed
MAX_RECALIBRATION = 4  # one failed certificate raises later estimates by at most this factor
# float32 serves until the gap is this small or this many certificates have failed, if curvatures are within this
# factor of 1.
SINGLE_GAP, SINGLE_FAILURES, SINGLE_RANGE = 3e-7, 3, 1e12
MAX_FAILURES = 20  # after so many certificates that the estimate expected to pass, rounding stands in the way
PATIENCE = 10_000  # passes. At T = 0 the gap can stand still for thousands while multipliers drift to their bounds


class LinearAscent:
    """`norms` are the rows' |x|^2. A `constant` column is moved as the intercept would be."""

    patience: float = PATIENCE

    def __init__(
        self, rows: Rows, norms: Floats, constant: ConstantColumn | None, certify: Certify, C: float, T: float,
        start: Point | None, seed: int, rule: StoppingRule,
    ) -> None:  # fmt: skip
        self.rows, self.certify_model, self.C, self.T, self.rule = rows, certify, C, T, rule
        self.penalty, self.rng = Ridge(rows.shape[1] - rows.intercept), np.random.default_rng(seed)
        self.norms = norms if rows.intercept or constant is None else norms - (1 - 1e-14) * constant.value**2
        self.is_low = LOW_TEMPERATURE * rows.margin > T
        norm = _typical(self.norms[rows.weights > 0])
        self.intercepts = Intercepts(
            rows, constant, (LOW_INTERCEPT_SHARE if self.is_low else INTERCEPT_SHARE) * norm, C, T
        )
        self.row_curvature = C * norm * float(rows.weights @ rows.weights) / rows.total_weight
        self.q = 1.0 if self.is_low else min(1, FIRST_CURVATURE * T / self.row_curvature)

        self.model = start.coefficients if start else np.zeros(rows.shape, order=rows.order)
        self.multipliers, implied, self.bound = np.zeros((rows.count, rows.classes)), None, NO_BOUND
        if start is not None and start.multipliers is not None:
            hint = rescaled(start.multipliers, start.C, C)
            bound, coefficients = _core.dual_bound(rows, self.penalty, hint.T, C, T)
            if bound.value > 0:
                self.multipliers, implied, self.bound = hint, coefficients, bound
        self._begin(
            single=all(1 / SINGLE_RANGE < size < SINGLE_RANGE for size in (norm, self.norms.max(), self.row_curvature))
        )
        if start is not None:
            self._centre_on_model(np.zeros_like(self.model) if implied is None else implied)
        self.estimate = Certificate(C * rows.total_weight * (rows.margin + T), self.bound)
        self.is_due = start is not None and (start.C, start.temperature) == (C, T)
        self.rounds, self.failures, self.calibration, self.earlier_gap = 0, 0, 1.0, math.inf
        self.passes = 0.0

    def _begin(self, *, single: bool) -> None:
        seed, columns = int(self.rng.integers(2**63)), self.intercepts.other_columns
        self.epochs = Epochs(self.rows, columns, self.multipliers, self.norms, seed, single=single)
        self.single, self.next_q, self.since_restart, self.least_gap = single, self.q, 0, math.inf

    def _centre_on_model(self, implied: Floats) -> None:
        self.epochs.write(CURRENT, (1 - self.q) * self.model + self.q * implied)
        self.epochs.write(CENTRE, self.model)
        self.epochs.write(LAST, self.model)
        self.epochs.intercepts[:] = self.intercepts.begin(self.model, implied, self.q)

    def advance(self, most_passes: float, rule: StoppingRule) -> Round:
        if self.single and (self.failures >= SINGLE_FAILURES or self.estimate.gap < self._single_gap()):
            implied = _core.centred(-self.C * self.rows.dual_terms(self.multipliers.T, None, 0)[1])
            self._read_model()
            self._begin(single=False)
            self._centre_on_model(implied)
        passes = self._run_epochs(most_passes)
        penalty, residual = self._extrapolate()
        loss, row_gaps = self._sampled_totals()
        objective, gap = penalty + loss, row_gaps + residual
        self.estimate = Certificate(objective, Bound(objective - gap * self.calibration, penalty))
        allowed = self.rule.allowed_gap(objective, penalty)
        self.is_due = gap * self.calibration <= CERTIFY_AT * allowed or gap <= SUM_ROUNDING * objective
        self._adapt(row_gaps, residual)
        self.passes += passes
        return Round(passes, self.estimate, self.failures >= MAX_FAILURES)

    def certificate_cost(self) -> float:
        rows = self.rows
        return 3 * cost(Work().products(size_of(rows), rows.count, 1, False).losses(rows.count, rows.classes))

    def _single_gap(self) -> float:
        """Rounding in B moves V by 1/q times as much, at random. Only at low T is the gap linear in that."""
        return SINGLE_GAP * (math.sqrt(1 + self.passes) / self.q if self.is_low else 1)

    def _run_epochs(self, most_passes: float) -> float:
        rows, T, (objective, bound, _) = self.rows, self.T, self.estimate
        allowed = self.rule.allowed_gap(objective, bound.penalty)
        negligible = negligible_multiplier(rows, self.C, T, allowed)
        extra = extra_margin(allowed / self.calibration, objective) * self.is_low
        return self.epochs.run(
            {
                "C": self.q * self.C,
                "T": T,
                "margin": rows.margin * (1 + EXTRA_MARGINS * extra),
                "intercept_step": self.intercepts.step,
                "negligible": negligible,
                "least_violation": T * math.log(max(negligible, 1e-300)),
                "relaxation": 1 if T else RELAXATION,
                "least_share": MIN_GAIN_SHARE,
                "reduction": GAIN_REDUCTION,
                "effort": min(ACTIVE_EFFORT * self.is_low, most_passes - 1),
            }
        )

    def _extrapolate(self) -> tuple[float, float]:
        """Moves the centre, and changes q to `next_q`. Returns the penalty and the residual, from before the move."""
        self.rounds, self.since_restart = self.rounds + 1, self.since_restart + 1
        old_q, q = self.q, self.next_q
        ramp = self.since_restart / (self.since_restart + MOMENTUM_RAMP)
        momentum = 0 if self.is_low else min((1 - math.sqrt(q)) / (1 + math.sqrt(q)), ramp)
        squares, distance = self.epochs.extrapolate(momentum, (1 - q) * momentum, (1 - old_q) * q / old_q)
        penalty, residual = self.intercepts.advance(self.epochs.intercepts, old_q, q)
        self.q = q
        return penalty + squares / 2, residual + distance / 2 * (1 / old_q - 1) ** 2

    def _sampled_totals(self) -> tuple[float, float]:
        """Estimates of the loss and of the rows' gaps, times C. A few rows hold most of the gap, and are those that
        gained most in their last step, so half of the sample is drawn by that."""
        rows, sizes = self.rows, np.sqrt(self.epochs.gains)
        shares = (rows.weights / rows.total_weight + sizes / (sizes.sum() + 1e-300)) / 2
        chances = np.minimum(max(MIN_SAMPLE, SAMPLE_SHARE * rows.count) * shares, 1)
        chosen = np.flatnonzero(self.rng.random(rows.count) < chances)
        weights = self.C * rows.weights[chosen] / chances[chosen]
        sample = ScoredRows(rows.team, rows.labels[chosen], weights, rows.classes, rows.loss, rows.margin, False)
        scores, gaps = self.epochs.scores(LAST, chosen), np.empty(len(chosen))
        loss = sample.gaps(scores.T, self.intercepts.values, self.multipliers[chosen].T, self.T, gaps)[0]
        return float(loss), float(gaps.sum())

    def _adapt(self, row_gaps: float, residual: float) -> None:
        """Restarts the momentum if the gap has risen (O'Donoghue and Candes 2015), and balances the gap's parts."""
        gap = row_gaps + residual
        if gap > RESTART_RISE * self.least_gap:
            self.since_restart, self.least_gap = 0, gap
        self.least_gap = min(self.least_gap, gap)
        if self.is_low:
            self._adapt_when_low(row_gaps, residual)
        elif self.rounds <= 2:
            return
        elif residual > BALANCE[1] * row_gaps:
            self.next_q = min(self.q * Q_CHANGE, 1)
        elif residual <= BALANCE[0] * row_gaps * (1 - self.q) ** 2:
            self.next_q = max(self.q / Q_CHANGE, min(1, MIN_CURVATURE * self.T / self.row_curvature))

    def _adapt_when_low(self, row_gaps: float, residual: float) -> None:
        """q starts at 1, and falls only while progress is slow: it lengthens the steps of drifting multipliers."""
        if self.rounds % LOW_ROUNDS:
            return
        if residual > BALANCE[1] * row_gaps:
            self.next_q = min(self.q * 2, 1)
        elif self.least_gap > LOW_PROGRESS * self.earlier_gap and residual <= LOW_BALANCE * row_gaps:
            self.next_q = max(self.q / 2, LOW_MIN_Q)
        self.earlier_gap = self.least_gap

    def may_be_converged(self) -> bool:
        return self.is_due and self.is_intercept_settled()

    def is_intercept_settled(self) -> bool:
        objective, bound, _ = self.estimate
        move = self.intercepts.move * self.rows.intercept
        return intercept_settled(move, objective, bound.penalty, self.rows.margin + self.T, self.rule)

    def _read_model(self) -> None:
        self.model = np.empty(self.rows.shape, order=self.rows.order)
        self.epochs.read(LAST, self.model)
        self.intercepts.write(self.model)
        _core.centred(self.model)

    def certify(self) -> tuple[Point, Certificate]:
        rows = self.rows
        if self.rounds:
            self._read_model()
            balanced = self.multipliers.copy() if rows.intercept else self.multipliers
            self.bound = max(self.bound, _core.dual_bound(rows, self.penalty, balanced.T, self.C, self.T)[0])
        certificate = self.certify_model(self.model, self.bound)
        if self.rounds:  # if the fit goes on, the estimate was too low
            self.failures += 1
            self.calibration *= min(max(certificate.gap / max(self.estimate.gap, SUM_ROUNDING), 1.1), MAX_RECALIBRATION)
        return Point(self.model, self.C, self.T, 0.0, self.multipliers.T), certificate


def _typical(norms: Floats) -> float:
    """The median of those that are not 0. A few long rows, as among word counts, would decide a mean."""
    positive = norms[norms > 1e-100]
    return float(np.partition(positive, len(positive) // 2)[len(positive) // 2]) if len(positive) else 1e-100
