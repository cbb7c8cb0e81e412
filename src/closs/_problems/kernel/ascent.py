"""The loop of dual block ascent on the exact kernel problem."""

import math

import numpy as np

from ... import _core
from ..._solvers.ascent import PATIENCE, intercept_settled, negligible_multiplier
from ..._solvers.stopping import Monitor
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
    def __init__(self, dual: KernelDual, seed: int) -> None:
        self.dual, self.rng = dual, np.random.default_rng(seed)
        self.settled = False  # whether the last run ended with its intercept still

    def run(
        self, C: float, temperature: float, start: Start | None, monitor: Monitor, passes: float, draft: bool
    ) -> None:
        """From `start`, or from zero. It offers only certified models, but a `draft` may end on cached scores."""
        dual, rows = self.dual, self.dual.rows
        monitor.begin("dual", PATIENCE)
        dropped = start is not None and start.scores is not None  # such a model is only to be certified
        if not dropped:
            # Errors in K add up in a score as the root of the sum of its class's squared coefficients does.
            size = 0.5 * C * math.sqrt(float(rows.weights @ rows.weights) / rows.classes)
            dual.cache.prepare(SCORE_ERROR * temperature * math.sqrt(monitor.tol) / size)
        standing, last = dual.begin(C, temperature, start), monitor.work + passes
        stiffness, unit = self._stiffness(), max(temperature, rows.margin)
        spare = DROP_SHARE * math.sqrt(temperature / unit)  # cold scores are touchier
        while True:
            allowed = monitor.allowed(standing.penalty, standing.objective)
            monitor.note_gap(standing.slack)
            if not dropped and standing.slack < DROP_AT * allowed and (monitor.work or standing.slack > allowed):
                small = smallest(np.where(dual.sizes > 0, dual.sizes * unit, C * dual.gaps), spare * allowed)
                dual.multipliers[small] = 0
                dual.apply(small)
                standing, dropped = dual.standing(), True
            self.settled = intercept_settled(
                stiffness * dual.imbalance, standing.objective, standing.penalty, rows.margin + temperature
            )
            ending = monitor.limit() is not None or monitor.work >= last
            if ending or (self.settled and self._may_pass(standing, allowed * (CERTIFY_AT if monitor.work else 1))):
                self._offer(monitor, exact=ending or not draft)
                if ending or monitor.passes(monitor.bound):
                    return monitor.show()
                if draft:
                    monitor.retract()
            if temperature >= HOT * rows.margin and monitor.deadline == math.inf:  # it could not stop halfway
                dual.cache.expect_all()
            work = self._round(choose(dual.gaps, dual.sizes, spare * allowed / C, self.rng), standing, allowed, monitor)
            standing = dual.standing()
            monitor.count(work, temperature, standing.objective)
            monitor.show(standing.slack / standing.objective)

    def _stiffness(self) -> float:
        """The intercept moves as a constant of this size in the kernel would move it, under an augmented Lagrangian."""
        dual, rows = self.dual, self.dual.rows
        yielding = (rows.margin + dual.temperature / (INTERCEPT_ROWS + 4 / rows.count)) / dual.C
        return (INTERCEPT_SHARE * float(dual.diagonal @ rows.weights) + yielding) / rows.total_weight * rows.intercept

    def _may_pass(self, standing: Standing, allowed: float) -> bool:
        return standing.slack < allowed and standing.objective - self.dual.bound(standing).value < allowed

    def _offer(self, monitor: Monitor, exact: bool) -> None:
        if exact:
            self.dual.rescore()
        standing = self.dual.standing()
        monitor.offer(standing.objective, self.dual.weights())
        monitor.certify(self.dual.bound(standing))

    def _round(self, chosen: Indices, standing: Standing, allowed: float, monitor: Monitor) -> float:
        """Solves for these rows, a working set at a time. Returns the work done, in passes."""
        dual, rows, cache = self.dual, self.dual.rows, self.dual.cache
        C, temperature, stiffness = dual.C, dual.temperature, self._stiffness()
        most, effort = (COLD_SET, COLD_EFFORT) if temperature < COLD * rows.margin else (WARM_SET, WARM_EFFORT)
        negligible = negligible_multiplier(rows, C, temperature, allowed)
        headroom = monitor.headroom(allowed, standing.objective) if temperature == 0 else 0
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
            if monitor.limit():
                break
        dual.intercept = _core.centred(dual.intercept + stiffness * dual.imbalance)
        return max(done / rows.count, 0.05)  # a round also reads every row's scores
