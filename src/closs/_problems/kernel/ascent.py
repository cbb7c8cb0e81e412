"""The loop of dual block ascent on the exact kernel problem."""

import math
import time

import numpy as np

from ... import _core
from ..._solvers.ascent import Round, intercept_settled, negligible_multiplier
from ..._solvers.result import Certificate, Point
from ..._solvers.stopping import StoppingRule, extra_margin
from ..._types import Indices
from .dual import KernelDual, Standing
from .selection import choose, in_sets, smallest
from .starts import Start

# These four were tuned one at a time on dense sets, for C from 0.01 to 100 and T from 1 to 0.
INTERCEPT_SHARE = 0.15  # as in the linear ascent, but of the kernel's mean diagonal
INTERCEPT_ROWS = 0.005  # at small C the intercept is as stiff as the entropy of this share of the rows
WARM_SET, COLD_SET = 192, 640  # rows solved together; cold rows move few classes, so larger sets pay
WARM_EFFORT, COLD_EFFORT = 2.1, 3  # extra epochs' work on each set

COLD = 0.05  # of the margin: the temperature below which most multipliers are 0
HOT = 0.3  # of the margin: the temperature above which most rows come to support
REDUCTION = 0.003  # of a set's gain, at which its epochs stop
GROUP_ROWS = 8192  # between looks at the clock
DROP_AT = 10.0  # times the gap allowed: small rows are dropped this early, so that the rest can make up for them
DROP_SHARE = 0.15  # of the gap allowed, for rows left out
SCORE_ERROR = 0.25  # from the cache, in units of T sqrt(tol); it adds half its square, 3%, to the gap
CERTIFY_AT = 0.92  # of the gap allowed; leaves room for that


class KernelAscent:
    def __init__(
        self, dual: KernelDual, seed: int, C: float, T: float, start: Start | None, rule: StoppingRule
    ) -> None:
        self.dual, self.rng, self.rule, rows = dual, np.random.default_rng(seed), rule, dual.rows
        # Errors in K add up in a score as the root of the sum of its class's squared coefficients does.
        size = 0.5 * C * math.sqrt(float(rows.weights @ rows.weights) / rows.classes)
        dual.cache.prepare(SCORE_ERROR * T * math.sqrt(rule.tol) / size)
        self.standing, self.dropped, self.moved = dual.begin(C, T, start), False, False

    def advance(self, most_passes: float) -> Round:
        dual, rows, allowed = self.dual, self.dual.rows, self._allowed()
        unit = max(dual.temperature, rows.margin)
        spare = DROP_SHARE * math.sqrt(dual.temperature / unit) * allowed
        if dual.temperature >= HOT * rows.margin and self.rule.deadline == math.inf:  # it could not stop halfway
            dual.cache.expect_all()
        work = self._round(choose(dual.gaps, dual.sizes, spare / dual.C, self.rng), self.standing, allowed)
        self.standing, self.moved = dual.standing(), True
        if not self.dropped and self.standing.slack < DROP_AT * self._allowed():
            small = smallest(np.where(dual.sizes > 0, dual.sizes * unit, dual.C * dual.gaps), spare)
            dual.multipliers[small] = 0
            dual.apply(small)
            self.standing, self.dropped = dual.standing(), True
        objective, penalty, slack = self.standing
        return Round(work, Certificate(objective, _core.Bound(objective - slack, penalty)))

    def may_be_converged(self) -> bool:
        standing, allowed = self.standing, self._allowed() * (CERTIFY_AT if self.moved else 1)
        return (
            self.is_intercept_settled()
            and standing.slack < allowed
            and standing.objective - self.dual.bound(standing).value < allowed
        )

    def certify(self) -> tuple[Point, Certificate]:
        dual = self.dual
        dual.rescore()
        self.standing = dual.standing()
        point = Point(dual.weights(), dual.C, dual.temperature, 0.0, dual.multipliers.T)
        return point, Certificate(self.standing.objective, dual.bound(self.standing))

    def is_intercept_settled(self) -> bool:
        dual, (objective, penalty, _) = self.dual, self.standing
        return intercept_settled(
            self._stiffness() * dual.imbalance, objective, penalty, dual.rows.margin + dual.temperature
        )

    def _allowed(self) -> float:
        return self.rule.allowed_gap(self.standing.objective, self.standing.penalty)

    def _stiffness(self) -> float:
        """The intercept moves as a constant of this size in the kernel would move it, under an augmented Lagrangian."""
        dual, rows = self.dual, self.dual.rows
        yielding = (rows.margin + dual.temperature / (INTERCEPT_ROWS + 4 / rows.count)) / dual.C
        return (INTERCEPT_SHARE * float(dual.diagonal @ rows.weights) + yielding) / rows.total_weight * rows.intercept

    def _round(self, chosen: Indices, standing: Standing, allowed: float) -> float:
        """Solves for these rows, a working set at a time. Returns the work done, in passes."""
        dual, rows, cache = self.dual, self.dual.rows, self.dual.cache
        C, temperature, stiffness = dual.C, dual.temperature, self._stiffness()
        most, effort = (COLD_SET, COLD_EFFORT) if temperature < COLD * rows.margin else (WARM_SET, WARM_EFFORT)
        negligible = negligible_multiplier(rows, C, temperature, allowed)
        headroom = extra_margin(allowed, standing.objective) if temperature == 0 else 0
        size, chosen = in_sets(chosen, min(most, cache.capacity))
        done = 0
        for group, slots in cache.serve(chosen, min(GROUP_ROWS, cache.capacity) // size * size):
            multipliers, seed = dual.multipliers.take(group, axis=0), int(self.rng.integers(2**63))
            _core.WorkingSetAscent(
                rows, C, temperature, multipliers, group, size, cache.values, slots, dual.diagonal[group],
                dual.scores, dual.intercept, stiffness, seed,
            ).run(REDUCTION, effort, negligible, 1.0, headroom)  # fmt: skip
            dual.multipliers[group] = multipliers
            dual.update(group)
            done += len(group)
            if time.perf_counter() > self.rule.deadline:
                break
        dual.intercept = _core.centred(dual.intercept + stiffness * dual.imbalance)
        return max(done / rows.count, 0.05)  # a round also reads every row's scores
