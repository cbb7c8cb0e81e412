"""Dual block ascent on the exact kernel problem, by working sets."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._ascent import PATIENCE, intercept_settled, negligible_multiplier
from .._core import Bound, ScoredRows
from .._stopping import Monitor
from .._types import Floats, Indices
from .cache import RowCache
from .checks import indefinite

INTERCEPT_SHARE = 0.15  # as in the linear ascent, but of the kernel's mean diagonal
WARM_BLOCK, COLD_BLOCK = 256, 1536  # rows solved together; cold rows move few classes, so larger blocks pay
COLD = 0.05  # of the margin: the temperature below which most multipliers are 0
PLIANT = 0.5  # of T: a row whose coefficient moves its score this much can make room for others
LOOSE = 0.5  # a row is wanting once its gap is this share of the mean
WARM_EFFORT, COLD_EFFORT = 1.1, 8  # extra epochs' work on each block
REDUCTION = 0.003  # of a block's gain, at which its epochs stop
FIRST_TIDY = 3.0  # times the gap allowed: small rows are dropped this early, so that the rest can make up for them
LAST_TIDY = 0.85  # leaves room for what balancing costs
LONGEST_WAIT = 30  # rounds
DROP_SHARE = 0.15  # of the gap allowed, for dropped rows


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
        self.sizes = np.zeros(rows.count)  # of each row's largest coefficient
        self.settled = False  # whether the last run ended with its intercept still
        self.exact = True  # whether the scores are in float64 and the multipliers balanced

    def run(
        self, C: float, temperature: float, start: tuple[Floats, Floats] | None, monitor: Monitor, passes: float
    ) -> None:
        """From `start`, which is (multipliers, intercept), or from zero. It offers only certified models."""
        self.C, self.temperature, self.monitor = C, temperature, monitor
        monitor.begin("dual", PATIENCE)
        self.stiffness = (INTERCEPT_SHARE * self.mean_diagonal + 1 / (C * self.rows.total_weight)) * self.rows.intercept
        standing = self._begin(start)
        last, tidy_at = monitor.work + passes, FIRST_TIDY if temperature else LAST_TIDY
        wait = tidied = 0
        drop = DROP_SHARE * (temperature / max(temperature, self.rows.margin)) ** 0.5  # cold scores are touchier
        while True:
            allowed = monitor.allowed(standing.bound.penalty, standing.objective)
            monitor.note_gap(standing.slack)
            ending = monitor.limit() is not None or monitor.work >= last
            wait -= 1
            move, unit = self.stiffness * self.imbalance, self.rows.margin + temperature
            settled = intercept_settled(move, standing.objective, standing.bound.penalty, unit)
            if ending or (standing.slack < tidy_at * allowed and wait < 0 and settled):
                ready = standing.objective - standing.bound.value < allowed and (self.exact or monitor.work == 0)
                standing = standing if ready else self._tidy(min(drop * allowed, standing.slack))
                # Tidying disturbs the ascent, so each time it drops less and then waits longer.
                tidy_at, drop, wait, tidied = LAST_TIDY, drop / 2, min(tidied, LONGEST_WAIT), 2 * tidied + 1
                if ending or standing.objective - standing.bound.value < 0.99 * allowed or ready:
                    standing = self._certify()
                    if ending or monitor.passes(monitor.bound):
                        self.settled = settled
                        return monitor.show()
            work = self._round(allowed, monitor.headroom(allowed, standing.objective) if temperature == 0 else 0)
            standing = self._standing()
            monitor.count(work, temperature, standing.objective)
            monitor.show(standing.slack / standing.objective)

    @property
    def supporting(self) -> np.ndarray[Any, Any]:
        return self.sizes > 0

    def _begin(self, start: tuple[Floats, Floats] | None) -> Standing:
        if start is not None:
            self.multipliers, self.intercept = start
            if self.sizes.any():  # along a path most of the change is one common factor, which needs no kernel rows
                factor = np.vdot(self._implied(slice(None)), self.coefficients) / np.vdot(
                    self.coefficients, self.coefficients
                )
                for array in (self.coefficients, self.scores, self.imbalance):
                    array *= factor
            self._rebalance()
            standing = self._standing()
            if standing.bound.value > 0:
                return standing
        for array in (self.multipliers, self.coefficients, self.scores, self.intercept, self.imbalance, self.sizes):
            array.fill(0)
        self.exact = True
        return self._standing()

    def _standing(self) -> Standing:
        rows, C = self.rows, self.C
        scores = self.scores[:, : rows.count]
        loss, linear, entropy, pull = C * rows.gaps(
            scores, self.intercept, self.multipliers.T, self.temperature, self.gaps
        )
        penalty = 0.5 * (linear - pull - float(self.intercept @ self.imbalance))
        if not math.isfinite(loss + penalty):
            raise FloatingPointError("the objective overflows")
        if penalty < -1e-3 * (loss + linear):
            raise indefinite()
        return Standing(
            max(penalty, 0) + loss, Bound(linear + entropy - penalty, max(penalty, 0)), loss - pull - entropy
        )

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
        self.coefficients[chosen], self.sizes[chosen] = implied, np.abs(implied).max(axis=1)
        moved = np.abs(change).max(axis=1) > 1e-12 * self.sizes[chosen]  # by more than rounding
        self.imbalance += change.sum(axis=0)
        self.cache.add_scores(chosen[moved], change[moved], self.scores)
        self.exact = False

    def _choose(self) -> Indices:
        """Rows with a large gap, and supporting rows that can give way to them, in random order.

        The worst rows alone would not do: they all pull one way, and need the others to make room.
        """
        wanting = self.gaps > LOOSE * self.gaps.mean()
        inside = self.supporting & (
            wanting | (self.gaps > 0) & (self.sizes * self.mean_diagonal > PLIANT * self.temperature)
        )
        gaps, outside = self.gaps, np.flatnonzero(wanting & ~self.supporting)
        # Each new row costs a row of the kernel, so they come no faster than the support grows, the worst likeliest.
        most = max(int(np.count_nonzero(self.supporting)), WARM_BLOCK)
        if len(outside) > most:
            outside = outside[np.argpartition(self.rng.exponential(size=len(outside)) / gaps[outside], most)[:most]]
        return self.rng.permutation(np.concatenate([np.flatnonzero(inside), outside]))

    def _round(self, allowed: float, headroom: float) -> float:
        """Solves for the worst rows, a block at a time. Returns the work done, in passes."""
        rows, cache, cold = self.rows, self.cache, self.temperature < COLD * self.rows.margin
        block = COLD_BLOCK if cold else WARM_BLOCK
        chosen = self._choose()
        negligible = negligible_multiplier(rows, self.C, self.temperature, allowed)
        cache.expect(chosen)
        done = 0
        for part in np.array_split(chosen, max(-(-len(chosen) // block), 1))[: len(chosen)]:
            part = np.sort(part)
            gram = cache.gram(part)
            gram += self.stiffness
            multipliers = self.multipliers[part]
            scores = np.add(self.scores[:, part].T, self.intercept, order="C")
            seed = int(self.rng.integers(2**63))
            ascent = _core.WorkingSetAscent(rows, self.C, self.temperature, multipliers, part, gram, scores, seed)
            ascent.run(REDUCTION, COLD_EFFORT if cold else WARM_EFFORT, negligible, 1.0, headroom)
            self.multipliers[part] = multipliers
            self._apply(part)
            self.intercept += self.stiffness * ascent.imbalance
            done += len(part)
            if self.monitor.limit():
                break
        self.intercept = _core.centred(self.intercept + self.stiffness * self.imbalance)
        return max(done / rows.count, 0.05)  # a round also reads every row's scores

    def _rebalance(self) -> None:
        _core.feasible_terms(self.rows, self.multipliers.T, 0)
        self._apply(np.flatnonzero(self.multipliers.any(axis=1) | self.supporting))

    def _tidy(self, budget: float) -> Standing:
        """Drops the rows whose coefficients the tolerance cannot see, and balances the rest."""
        order = np.argsort(self.sizes)
        cost = np.cumsum(self.sizes[order]) * max(self.temperature, self.rows.margin)
        self.multipliers[order[: np.searchsorted(cost, budget)]] = 0
        self._rebalance()
        return self._standing()

    def _certify(self) -> Standing:
        """Recomputes the scores in float64, and offers the model. The multipliers must be balanced."""
        rows, cache = self.rows, self.cache
        if not self.exact:
            support = np.flatnonzero(self.supporting)
            sources, coefficients = cache.rows[support], self.coefficients[support]
            for columns in (support, np.flatnonzero(self.sizes == 0)):  # apart, since the first block is symmetric
                scores = np.zeros((rows.classes, len(columns)))
                if len(support) and len(columns):
                    cache.blocks.add_scores(
                        sources, coefficients, sources if columns is support else cache.rows[columns], scores
                    )
                self.scores[:, columns] = scores
            self.imbalance, self.exact = self.coefficients.sum(axis=0), True
        standing = self._standing()
        weights = np.column_stack([self.coefficients.T, self.intercept])
        self.monitor.offer(standing.objective, weights if self.relative else _core.centred(weights))
        self.monitor.certify(standing.bound)
        return standing
