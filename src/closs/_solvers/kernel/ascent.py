"""Dual block coordinate ascent on the exact kernel problem, in rounds.

A cold round solves a working set of (row, class) pairs, and then brings all rows' scores up to date with one product
over the rows that moved. Where most pairs have a multiplier, a round is a pass in batches of whole rows instead.
"""

import contextlib
import math

import numpy as np

from ... import _core
from ..._kernels.matrix import COARSE_ERROR, SINGLE_ERROR
from ..ascent.driver import Round, intercept_settled
from ..choice import USEFUL_GAP, cost
from ..result import Certificate, Point
from ..stopping import StoppingRule, extra_margin
from .batches import COLD, batch_round
from .dual import KernelDual, smallest
from .pairs import SMALL_VALUES, WorkingSet
from .starts import Start

# These were tuned one at a time on dense sets, for C from 0.01 to 300 and T from 1 to 0.
# The augmented Lagrangian's weight, as a share of the kernel's mean diagonal. Centred blocks need less.
BATCH_INTERCEPT_SHARE, PAIR_INTERCEPT_SHARE = 0.15, 0.05
INTERCEPT_ROWS = 0.005  # at small C the weight matches the curvature of the entropy of this share of the rows
REDUCTION = 0.1  # a round aims to leave this share of the gap
# A working set's own gap must fall to the first share in any round, and to the second in the last.
SET_REDUCTION, LAST_SET_REDUCTION = 0.1, 0.3
LAST_STRETCH = 5  # if a round's target is within this factor of the gap allowed, it aims for the gap allowed
LAST_TARGET = 0.7  # a working set aims at this share of its target, as its own measure of the gap lags by an epoch
MAX_EPOCHS = 1000  # on one working set, whose scores gather rounding
# A target within this factor of what a set's multipliers left at 0 may cost can be out of reach, so it gets few epochs.
NEGLECTED_RANGE, FEW_EPOCHS = 2, 50
MOMENTUM = 0.99
STUCK = 0.9  # if the constraint's residual keeps this share of itself through a round, the intercept's step doubles
SWING = 0.5  # the intercepts swing if a round undoes this share of their move in the round before
LONGEST_STRIDE = 1e9  # in multiplier updates; a smaller imbalance is rounding
# At T = 0, no support vector is left more than SLACK x margin x sqrt(relative gap) outside the margin.
SLACK = 1.5

HOT = 0.3  # above this share of the margin, a temperature makes most rows support vectors
# Batches need passes in proportion to a row's curvature, C w K(x, x) / T. A working set takes longer to make, but its
# momentum needs only the root of that number. They break even at about this curvature, on all the sets tried.
STIFF = 40
# A narrow kernel is easy at any curvature. So a working set must also have needed this many steps for each row, or the
# batches this many passes that each left more than this share of the gap.
STIFF_STEPS, STIFF_PASSES, SLOW_PASS = 2, 2, 0.75
# Multipliers left at 0 may cost these shares of the gap allowed, in working sets and in batches.
PAIR_DROP_SHARE, ROW_DROP_SHARE = 0.35, 0.15
DROP_AT = 10.0  # times the gap allowed: batches drop small rows this early, so that the rest can make up for them
SCORE_ERROR = 0.25  # from a cache, in units of sqrt(T margin tol); it adds half its square, 3%, to the gap
# The error that 16-bit Gram matrices may cause in a score, as a share of margin plus temperature, if every multiplier
# crosses its whole range. Few do, and the next round starts from accurate scores.
COARSE_SCORE_ERROR = 0.1
# The estimated gap must be under this share of the gap allowed, which leaves room for float32 scores.
CERTIFY_AT = 0.92
SETBACKS = 3  # rounds without a new least gap, after which the ascent turns more careful
MIN_PASSES = 0.25  # that a round counts for: it also reads every row's scores
PATIENCE = 300  # passes without progress
SLICE_VALUES = 3e7  # kernel values that a working set's ascent reads between two looks at the limits: about 10 ms


class KernelAscent:
    """One fit, as a `DualAscent`."""

    patience: float = PATIENCE

    def __init__(
        self, dual: KernelDual, seed: int, C: float, T: float, start: Start | None, rule: StoppingRule
    ) -> None:
        self.dual, self.rng, self.rule, rows = dual, np.random.default_rng(seed), rule, dual.rows
        self.rows = rows
        self.mean_diagonal = dual.certifier.mean_diagonal
        curvature = C * self.mean_diagonal * rows.total_weight / rows.count / max(T, COLD * rows.margin)
        self.stiffness, self.slow_passes = curvature / STIFF, 0.0
        self.is_dense = HOT * rows.margin <= T and rows.count**2 > SMALL_VALUES
        # Errors in K add up in a score as the root of the sum of its class's squared coefficients does.
        size = 0.5 * C * math.sqrt(float(rows.weights @ rows.weights) / rows.classes)
        error = SCORE_ERROR * math.sqrt(max(T * max(T, rows.margin), rule.tol * rows.margin**2) * rule.tol) / size
        dual.matrix.prepare("all" if self.hot else "many" if COLD * rows.margin <= T else "few", error)
        if rule.deadline == math.inf:  # it could not stop halfway
            dual.matrix.fill_if_wanted()
        try:
            with rule.enforced(rows.team):
                self.estimate = dual.begin(C, T, start)
        except _core.DeadlineError:
            self.estimate = dual.begin(C, T, None)
        self.bound: _core.Bound | None = None  # of that estimate
        self.intercept_weight = self._intercept_weight(PAIR_INTERCEPT_SHARE)
        self.least_gap, self.setbacks, self.dropped = math.inf, 0, False
        self.last_imbalance, self.stride = np.zeros(rows.classes), 1.0
        self.last_intercept, self.last_move = dual.intercept.copy(), np.zeros(rows.classes)
        self.care = 0  # each step up halves the momentum and the multipliers' budget, and the first ends 16-bit blocks

    @property
    def is_stiff(self) -> bool:
        return self.stiffness > 1 and self.dual.has_been_slow

    @property
    def hot(self) -> bool:
        """Whether to go straight to batches."""
        return self.is_dense and not (self.is_stiff and 2 * self.rows.count**2 <= self.dual.matrix.gram_bytes)

    def advance(self, max_passes: float, rule: StoppingRule) -> Round:
        self.rule, estimate = rule, self.estimate
        try:
            with self.dual.undone_on_error() if rule.deadline < math.inf else contextlib.nullcontext():
                passes = self._round(max_passes)
        except _core.DeadlineError:
            self.estimate = estimate
            raise
        objective, penalty, gap = self.estimate
        return Round(max(passes, MIN_PASSES), Certificate(objective, _core.Bound(objective - gap, penalty)))

    def _round(self, max_passes: float) -> float:
        dual, before, working_set = self.dual, self.estimate, None
        if not self.hot:
            self._pose(PAIR_INTERCEPT_SHARE)
            self._push_intercept()
            self._damp_intercept()
            dual.neglect(self._budget(PAIR_DROP_SHARE, self._goal()), self._seed())
            working_set = WorkingSet(dual, before.gap / before.objective, self.rng)
        if working_set is not None and working_set.is_sooner_than_batches(self.stiffness * self.is_stiff):
            passes = self._pair_round(working_set, max_passes)
        else:
            passes = self._batch_round()
            self.slow_passes += passes * (self.estimate.gap > SLOW_PASS**passes * before.gap)
            dual.has_been_slow |= self.slow_passes > STIFF_PASSES
        self._watch()
        return passes

    def certificate_cost(self) -> float:
        """The support may double in a round. Its own block is symmetric, and values in float64 cost double."""
        n = self.rows.count
        support = min(2 * int(np.count_nonzero(self.dual.sizes)), n)
        value = cost(self.dual.matrix.blocks.value_work().matrix_terms(self.rows.classes, True))
        return support * (2 * n - support) * value

    def may_be_converged(self) -> bool:
        estimate, allowed = self.estimate, self._allowed() * (1 if self.dual.exact else CERTIFY_AT)
        if not (estimate.gap < allowed and self.is_intercept_settled()):
            return False
        self.bound = self.dual.bound(estimate)
        return estimate.objective - self.bound.value < allowed

    def certify(self) -> tuple[Point, Certificate]:
        dual, useless = self.dual, self.estimate.gap > USEFUL_GAP * self.estimate.objective
        # A point that the next solver has no use for is not worth the kernel values that would certify it.
        if useless and self.rule.deadline == math.inf and self.rule.limit() == "stalled":
            self.estimate, self.bound = dual.begin(dual.C, dual.temperature, None), None
        if not dual.exact:
            dual.rescore_near_margin(self.estimate.objective)
            self._measure()
        model, bound = dual.model(), self.bound or dual.bound(self.estimate)
        scores, objective = dual.scores[:, : dual.rows.count], self.estimate.objective
        certificate = dual.certifier.certify(model, scores, dual.C, dual.temperature, bound, self.rule, objective)
        return Point(model, dual.C, dual.temperature, 0.0, dual.multipliers.T), certificate

    def is_intercept_settled(self) -> bool:
        dual, (objective, penalty, _) = self.dual, self.estimate
        move = self.intercept_weight * dual.imbalance
        return intercept_settled(move, objective, penalty, dual.rows.margin + dual.temperature, self.rule)

    def _measure(self) -> None:
        self.estimate, self.bound = self.dual.estimate(), None

    def _seed(self) -> int:
        return int(self.rng.integers(2**63))

    def _allowed(self) -> float:
        return self.rule.allowed_gap(self.estimate.objective, self.estimate.penalty)

    def _goal(self) -> float:
        """The gap that this round aims at."""
        (objective, _, gap), allowed = self.estimate, self._allowed()
        goal = min(gap, objective) * REDUCTION
        return goal if goal > LAST_STRETCH * allowed else allowed

    def _budget(self, share: float, gap: float) -> float:
        return share * gap * 0.5**self.care if self.dual.temperature > 0 else 0.0

    def _intercept_weight(self, share: float) -> float:
        dual, rows = self.dual, self.dual.rows
        yielding = (rows.margin + dual.temperature / (INTERCEPT_ROWS + 4 / rows.count)) / dual.C
        return (share * self.mean_diagonal + yielding / rows.total_weight) * rows.intercept

    def _pose(self, intercept_share: float) -> None:
        dual = self.dual
        aim = extra_margin(self._allowed(), self.estimate.objective) if dual.temperature == 0 else 0
        self.intercept_weight = self._intercept_weight(intercept_share)
        dual.pose(dual.C, dual.temperature, dual.rows.margin * (1 + aim), self.intercept_weight)

    def _push_intercept(self) -> None:
        """Where a class's multipliers are all at their bounds, its imbalance stays as it is until the intercept has
        moved far enough to free one. The rows' gaps cannot see that, so the multiplier update doubles meanwhile."""
        dual, last = self.dual, self.last_imbalance
        imbalance = self.last_imbalance = dual.imbalance - dual.imbalance.mean()
        if not (dual.rows.intercept and imbalance @ last > STUCK * (last @ last)):
            self.stride = 1.0
        elif self.estimate.gap < self._allowed():
            move = self.intercept_weight * imbalance
            self.stride = min(2 * self.stride, LONGEST_STRIDE)
            dual.intercept[...] += move * min(self.stride, (dual.rows.margin + dual.temperature) / np.ptp(move))
            self._measure()

    def _damp_intercept(self) -> None:
        """A class can gain multipliers only if another does too. Intercepts that are far off make violators of just one
        class's rows, and a working set of those only swings them back. Midway, the rows of both classes violate."""
        dual, move = self.dual, self.dual.intercept - self.last_intercept
        is_swinging = move @ self.last_move < -SWING * (self.last_move @ self.last_move)
        if is_swinging and self.estimate.gap > USEFUL_GAP * self.estimate.objective:
            intercept, objective = dual.intercept.copy(), self.estimate.objective
            dual.intercept[...] -= move / 2
            self._measure()
            if self.estimate.objective > objective:  # as at large C, where the scores move with the intercepts
                dual.intercept[...] = intercept
                self._measure()
        self.last_intercept, self.last_move = dual.intercept.copy(), move

    def _watch(self) -> None:
        """Rounds that gain nothing may be held up by momentum, by rounding or by the multipliers left at 0."""
        gap = self.estimate.gap / self.estimate.objective
        self.setbacks = 0 if gap < self.least_gap or (gap > 0.9 and self.least_gap > 0.9) else self.setbacks + 1
        self.least_gap = min(self.least_gap, gap)
        if self.setbacks >= SETBACKS:
            self.care, self.setbacks, self.least_gap = self.care + 1, 0, gap
            if self.dual.error > 0 and not self.hot:
                self.dual.rescore()
                self._measure()

    def _pair_round(self, working_set: WorkingSet, most_passes: float) -> float:
        dual, rows, matrix = self.dual, self.dual.rows, self.dual.matrix
        (objective, _, _), allowed, unit = self.estimate, self._allowed(), rows.margin + dual.temperature
        largest = dual.C * float(rows.weights.max())
        coarse_error = COARSE_ERROR * largest * math.sqrt(working_set.sizes.max())
        coarse = matrix.blocks.spec.decays and working_set.values > SMALL_VALUES / 4 and self.care == 0
        ascent = working_set.ascent(np.uint16 if coarse and coarse_error < COARSE_SCORE_ERROR * unit else np.float32)
        chosen = working_set.chosen
        inside = dual.C * float(dual.gaps[chosen].sum())
        goal = self._goal()
        target = LAST_TARGET * (goal - self._budget(PAIR_DROP_SHARE, goal))
        target = min(target, (LAST_SET_REDUCTION if goal == allowed else SET_REDUCTION) * inside)

        neglected = self._budget(PAIR_DROP_SHARE, goal) * len(chosen) / rows.count
        epochs = MAX_EPOCHS if target > NEGLECTED_RANGE * neglected else FEW_EPOCHS
        most_steps = min(epochs * len(chosen), 10 * most_passes * rows.count)
        slack = SLACK * rows.margin * math.sqrt(goal / objective) if dual.temperature == 0 else 0
        slice_steps = SLICE_VALUES * len(chosen) / max(working_set.values, SMALL_VALUES)
        while len(chosen) and ascent.steps < most_steps:
            steps = min(slice_steps, most_steps - ascent.steps, len(chosen) + ascent.steps)
            if ascent.run(target, steps, MOMENTUM * 0.5**self.care, slack) or self.rule.limit():
                break

        dual.has_been_slow |= ascent.steps > STIFF_STEPS * len(chosen) and working_set.values > SMALL_VALUES / 4
        moved, changes = dual.follow(chosen)
        if goal == allowed and working_set.is_complete and dual.temperature > 0 and matrix.cache is None:
            dual.rescore()  # this should be the last round, and its certificate needs float64 anyway
        else:
            error = SINGLE_ERROR * self.mean_diagonal * float(np.linalg.norm(changes)) / math.sqrt(rows.classes)
            dual.add_scores(moved, changes, single=error < unit * target / objective)
        self._measure()
        return (len(moved) + ascent.steps / 10) / rows.count

    def _batch_round(self) -> float:
        dual, rows = self.dual, self.dual.rows
        unit = max(dual.temperature, rows.margin)
        budget = self._budget(ROW_DROP_SHARE, self._allowed()) * math.sqrt(dual.temperature / unit)
        self._pose(BATCH_INTERCEPT_SHARE)
        dual.neglect(budget / 2, self._seed())
        passes = batch_round(dual, budget, self.rng, self.rule.deadline)
        dual.intercept[...] += self.intercept_weight * dual.imbalance
        self._measure()
        if not self.dropped and self.estimate.gap < DROP_AT * self._allowed():
            small = smallest(np.where(dual.sizes > 0, dual.sizes * unit, dual.C * dual.gaps), budget)
            dual.multipliers[small] = 0
            dual.add_scores(*dual.follow(small))
            self.dropped = True
            self._measure()
        return passes
