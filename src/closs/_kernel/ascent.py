"""Dual block ascent on the exact kernel problem, by working sets."""

import math
from typing import NamedTuple

import numpy as np

from .. import _core
from .._ascent import PATIENCE, RELAXATION, negligible_multiplier
from .._core import Bound, ScoredRows
from .._stopping import Monitor
from .._types import Floats, Indices
from .cache import RowCache
from .checks import indefinite

INTERCEPT_SHARE = 0.1  # as in the linear ascent, but of the kernel's mean diagonal
WARM_BLOCK, COLD_BLOCK = 192, 768  # rows solved together; cold rows move few classes, so larger blocks pay
COLD = 0.05  # of the margin: the temperature below which most multipliers are 0
GAP_SHARE = 0.9  # a round takes the worst rows that hold this share of the gap
WARM_EFFORT, COLD_EFFORT = 1.1, 4
REDUCTION = 0.01
FIRST_TIDY = 3.0  # times the gap allowed: small rows are dropped this early, so that the rest can make up for them
DROP_SHARE = 0.15  # of the gap allowed, for dropped rows
SORT = False


class Standing(NamedTuple):
    objective: float
    bound: Bound  # valid only while the multipliers are balanced
    slack: float  # the sum of the rows' gaps


class KernelAscent:
    """The multipliers, the coefficients that they imply, and the scores of those without the intercept."""

    def __init__(self, rows: ScoredRows, cache: RowCache, diagonal: Floats, seed: int) -> None:
        self.rows, self.cache, self.rng = rows, cache, np.random.default_rng(seed)
        self.mean_diagonal = float(diagonal @ rows.weights) / rows.total_weight
        self.relative = _core.is_relative(rows.loss)
        self.multipliers = np.zeros((rows.count, rows.classes))
        self.coefficients = np.zeros_like(self.multipliers)
        self.scores = np.zeros((rows.classes, cache.width))
        self.intercept = np.zeros(rows.classes)
        self.imbalance = np.zeros(rows.classes)
        self.gaps = np.zeros(rows.count)
        self.exact = True  # whether the scores are in float64 and the multipliers balanced

    def run(self, C: float, temperature: float, start: tuple[Floats, Floats] | None, monitor: Monitor, passes: float) -> None:
        """From `start`, which is (multipliers, intercept), or from zero. It offers only certified models."""
        self.C, self.temperature, self.monitor = C, temperature, monitor
        monitor.begin("dual", PATIENCE)
        self.stiffness = (INTERCEPT_SHARE * self.mean_diagonal + 1 / (C * self.rows.total_weight)) * self.rows.intercept
        standing = self._begin(start)
        last, tidy_at = monitor.work + passes, FIRST_TIDY
        while True:
            allowed = monitor.allowed(standing.bound.penalty, standing.objective)
            monitor.note_gap(standing.slack)
            ending = monitor.limit() is not None or monitor.work >= last
            if ending or standing.slack < tidy_at * allowed:
                ready = standing.objective - standing.bound.value < allowed and (self.exact or monitor.work == 0)
                standing = standing if ready else self._tidy(min(DROP_SHARE * allowed, standing.slack))
                tidy_at = min(0.8, max(0.7 * tidy_at, 1e-3))
                if ending or standing.objective - standing.bound.value < 0.99 * allowed or ready:
                    standing = self._certify()
                    if ending or monitor.passes(monitor.bound):
                        return monitor.show()
            monitor.count(self._round(allowed, allowed / standing.objective), temperature)
            standing = self._standing()
            monitor.show(Bound(standing.objective - standing.slack, 0), standing.objective)

    def _begin(self, start: tuple[Floats, Floats] | None) -> Standing:
        if start is not None:
            self.multipliers, self.intercept = start
            self._rebalance()
            standing = self._standing()
            if standing.bound.value > 0:
                return standing
        for array in (self.multipliers, self.coefficients, self.scores, self.intercept, self.imbalance):
            array.fill(0)
        self.exact = True
        return self._standing()

    def _standing(self) -> Standing:
        rows, C = self.rows, self.C
        scores = self.scores[:, : rows.count]
        loss, linear, entropy, pull = C * rows.gaps(scores, self.intercept, self.multipliers.T, self.temperature, self.gaps)
        penalty = 0.5 * (linear - pull - float(self.intercept @ self.imbalance))
        if not math.isfinite(loss + penalty):
            raise FloatingPointError("the objective overflows")
        if penalty < -1e-3 * (loss + linear):
            raise indefinite()
        return Standing(max(penalty, 0) + loss, Bound(linear + entropy - penalty, max(penalty, 0)), loss - pull - entropy)

    def _implied(self, chosen: Indices | slice) -> Floats:
        """The rows' coefficients. For a loss that is not relative they still lack their centring."""
        implied = self.multipliers[chosen] * (-self.C * self.rows.weights[chosen, None])
        own = np.arange(len(implied)), self.rows.labels[chosen]
        implied[own] = 0
        if self.relative:
            implied[own] = -implied.sum(axis=1)
        return implied

    def _apply(self, chosen: Indices) -> None:
        """Brings the coefficients and scores up to date with these rows' multipliers."""
        implied = self._implied(chosen)
        change = implied - self.coefficients[chosen]
        moved = change.any(axis=1)
        self.coefficients[chosen] = implied
        self.imbalance += change.sum(axis=0)
        self.cache.add_scores(chosen[moved], change[moved], self.scores)
        self.exact = False

    def _round(self, allowed: float, tolerance: float) -> float:
        """Solves for the worst rows, a block at a time. Returns the work done, in passes."""
        rows, cache, cold = self.rows, self.cache, self.temperature < COLD * self.rows.margin
        block = COLD_BLOCK if cold else WARM_BLOCK
        order = np.argsort(-self.gaps * (1 + 1e-3 * self.rng.random(rows.count)))  # the noise breaks ties
        held = np.cumsum(self.gaps[order])
        count = int(np.searchsorted(held, GAP_SHARE * held[-1])) + 1
        # Rows cost a kernel row each when they first move, so the set grows no faster than the support does.
        count = max(min(count, max(cache.filled if cache.filled < cache.capacity else rows.count, WARM_BLOCK)), WARM_BLOCK)
        chosen = self.rng.permutation(order[:count])
        if SORT:
            chosen = chosen[np.argsort(rows.labels[chosen], kind="stable")]
        negligible = negligible_multiplier(rows, self.C, self.temperature, allowed)
        headroom = self.monitor.headroom(tolerance) if self.temperature == 0 else 0
        done = 0
        for part in np.array_split(chosen, -(-len(chosen) // block)):
            part = np.sort(part)
            gram = _core.aligned_empty((len(part), _core.padded(len(part))), np.float32)
            gram[:, len(part) :] = 0
            cache.blocks.fill(cache.rows[part], cache.rows[part], gram)
            gram += self.stiffness
            multipliers = self.multipliers[part]
            scores = np.add(self.scores[:, part].T, self.intercept, order="C")
            seed = int(self.rng.integers(2**63))
            ascent = _core.WorkingSetAscent(rows, self.C, self.temperature, multipliers, part, gram, scores, seed)
            ascent.run(REDUCTION, COLD_EFFORT if cold else WARM_EFFORT, negligible, RELAXATION, headroom)
            self.multipliers[part] = multipliers
            self._apply(part)
            self.intercept += self.stiffness * ascent.imbalance
            done += len(part)
            if self.monitor.limit():
                break
        self.intercept = _core.centred(self.intercept + self.stiffness * self.imbalance)
        return done / rows.count

    def _rebalance(self) -> None:
        _core.feasible_terms(self.rows, self.multipliers.T, 0)
        self._apply(np.flatnonzero(self.multipliers.any(axis=1) | self.coefficients.any(axis=1)))

    def _tidy(self, budget: float) -> Standing:
        """Drops the rows whose coefficients the tolerance cannot see, and balances the rest."""
        sizes = np.abs(self.coefficients).max(axis=1)
        order = np.argsort(sizes)
        cost = np.cumsum(sizes[order]) * max(self.temperature, self.rows.margin if self.temperature == 0 else 0)
        self.multipliers[order[: np.searchsorted(cost, budget)]] = 0
        self._rebalance()
        return self._standing()

    def _certify(self) -> Standing:
        """Recomputes the scores in float64, and offers the model. The multipliers must be balanced."""
        rows, cache = self.rows, self.cache
        if not self.exact:
            support = np.flatnonzero(self.coefficients.any(axis=1))
            self.scores.fill(0)
            if len(support):
                cache.blocks.add_scores(cache.rows[support], self.coefficients[support], cache.rows, self.scores[:, : rows.count])
            self.imbalance, self.exact = self.coefficients.sum(axis=0), True
        standing = self._standing()
        weights = np.column_stack([self.coefficients.T, self.intercept])
        self.monitor.offer(standing.objective, weights if self.relative else _core.centred(weights))
        self.monitor.certify(standing.bound)
        return standing
