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
from .scores import exact_scores

# Set by searching each in turn on 4,000 rows of four dense sets, for C from 0.01 to 100 and T from 1 to 0.
INTERCEPT_SHARE = 0.15  # as in the linear ascent, but of the kernel's mean diagonal
INTERCEPT_ROWS = 0.005  # at small C the intercept is as stiff as the entropy of this share of the rows
WARM_SET, COLD_SET = 192, 640  # rows solved together; cold rows move few classes, so larger sets pay
RUN = 16  # neighbouring rows stay together, as they share cache lines; fixed sets would take 1.7 times the passes
GROUP_ROWS = 8192  # between looks at the clock
COLD = 0.05  # of the margin: the temperature below which most multipliers are 0
HOT = 0.3  # of the margin: the temperature above which most rows come to support
LOOSE = 0.5  # a row is wanting once its gap is this share of the mean
WARM_EFFORT, COLD_EFFORT = 2.1, 3  # extra epochs' work on each set
REDUCTION = 0.003  # of a set's gain, at which its epochs stop
DROP_AT = 10.0  # times the gap allowed: small rows are dropped this early, so that the rest can make up for them
DROP_SHARE = 0.15  # of the gap allowed, for rows left out
SCORE_ERROR = 0.25  # in units of T sqrt(tol); it adds half its square, 3%, to the gap
CERTIFY_AT = 0.92  # of the gap allowed; leaves room for the cache's rounding


class Start(NamedTuple):
    multipliers: Floats  # rows x classes
    intercept: Floats
    scores: Floats | None = None  # classes x rows, in float64, of the coefficients that the multipliers imply


class Standing(NamedTuple):
    objective: float
    penalty: float
    slack: float  # the sum of the rows' gaps, which is the whole gap once the multipliers are balanced


class KernelAscent:
    """The multipliers, the coefficients that they imply, and the scores of those without the intercept."""

    def __init__(self, rows: ScoredRows, cache: RowCache, diagonal: Floats, seed: int) -> None:
        self.rows, self.cache, self.rng = rows, cache, np.random.default_rng(seed)
        self.diagonal = diagonal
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
        self.exact = True  # whether the scores are in float64

    def run(
        self, C: float, temperature: float, start: Start | None, monitor: Monitor, passes: float, draft: bool
    ) -> None:
        """From `start`, or from zero. It offers only certified models, but a `draft` may end on cached scores."""
        rows = self.rows
        self.C, self.temperature, self.monitor = C, temperature, monitor
        monitor.begin("dual", PATIENCE)
        unit = rows.margin + temperature
        yielding = (rows.margin + temperature / (INTERCEPT_ROWS + 4 / rows.count)) / (C * rows.total_weight)
        self.stiffness = (INTERCEPT_SHARE * self.mean_diagonal + yielding) * rows.intercept
        if start is None or start.scores is None:
            # Errors in K add up in a score as the root of the sum of its class's squared coefficients does.
            size = 0.5 * C * math.sqrt(float(rows.weights @ rows.weights) / rows.classes)
            self.cache.prepare(SCORE_ERROR * temperature * math.sqrt(monitor.tol) / size)
        standing, last = self._begin(start), monitor.work + passes
        spare = DROP_SHARE * (temperature / max(temperature, rows.margin)) ** 0.5  # cold scores are touchier
        dropped = start is not None and start.scores is not None
        while True:
            allowed = monitor.allowed(standing.penalty, standing.objective)
            monitor.note_gap(standing.slack)
            if not dropped and standing.slack < DROP_AT * allowed and (monitor.work or standing.slack > allowed):
                standing, dropped = self._drop(spare * allowed), True
            self.settled = intercept_settled(self.stiffness * self.imbalance, *standing[:2], unit)
            ending = monitor.limit() is not None or monitor.work >= last
            if ending or (self.settled and self._may_pass(standing, allowed * (CERTIFY_AT if monitor.work else 1))):
                if ending or not draft:
                    self._rescore()
                standing = self._offer()
                if ending or monitor.passes(monitor.bound):
                    return monitor.show()
                if draft:  # it passed narrowly, and then failed narrowly
                    monitor.retract()
            if temperature >= HOT * rows.margin:
                self.cache.expect_all()
            headroom = monitor.headroom(allowed, standing.objective) if temperature == 0 else 0
            work = self._round(self._choose(spare * allowed), allowed, headroom)
            standing = self._standing()
            monitor.count(work, temperature, standing.objective)
            monitor.show(standing.slack / standing.objective)

    def _may_pass(self, standing: Standing, allowed: float) -> bool:
        return standing.slack < allowed and standing.objective - self._bound(standing).value < allowed

    @property
    def supporting(self) -> np.ndarray[Any, Any]:
        return self.sizes > 0

    def _begin(self, start: Start | None) -> Standing:
        if start is not None and start.scores is not None:
            self.multipliers, self.intercept, self.scores[:, : self.rows.count] = start
            self._update(np.arange(self.rows.count))
            self.imbalance, self.exact = self.coefficients.sum(axis=0), True
            return self._standing()
        if start is not None:
            self.multipliers, self.intercept, _ = start
            self.rows.flows(self.multipliers.T)  # projects them
            if self.sizes.any():  # along a path most of the change is one common factor, which needs no kernel rows
                held = self.coefficients
                factor = np.vdot(self._implied(self.multipliers), held) / np.vdot(held, held)
                for array in (held, self.scores, self.imbalance):
                    array *= factor
            self._apply(np.arange(self.rows.count))
            standing = self._standing()
            if standing.slack < standing.objective:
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
        return Standing(max(penalty, 0) + loss, max(penalty, 0), loss - pull - entropy)

    def _bound(self, standing: Standing) -> Bound:
        """The bound from a balanced copy of the multipliers. Balancing the model itself would cost it far more, and a
        pass over the kernel. For the change d of the coefficients, d'K d <= (sum_i |d_i| sqrt(K_ii))^2 in each class.
        """
        rows, balanced = self.rows, self.multipliers.copy()
        _core.feasible_terms(rows, balanced.T, 0)
        reach = np.sqrt(self.diagonal) @ np.abs(self._implied(balanced) - self.coefficients)
        scores, gaps = self.scores[:, : rows.count], np.empty(rows.count)
        _, linear, entropy, pull = self.C * rows.gaps(scores, self.intercept, balanced.T, self.temperature, gaps)
        penalty = max(linear - pull - standing.penalty + 0.5 * float(reach @ reach), 0)
        return Bound(linear + entropy - penalty, penalty)

    def _implied(self, multipliers: Floats) -> Floats:
        """The rows' coefficients. For a loss that is not relative they still lack their centring."""
        return _core.implied_coefficients(self.rows, self.C, multipliers)

    def _update(self, chosen: Indices) -> tuple[Indices, Floats]:
        arrays = self.coefficients, self.sizes, self.imbalance
        return _core.update_coefficients(self.rows, self.C, self.multipliers, chosen, *arrays)

    def _apply(self, chosen: Indices) -> None:
        """Brings the coefficients and scores up to date with these rows' multipliers."""
        self.cache.add_scores(*self._update(chosen), self.scores)
        self.exact = False

    def _choose(self, budget: float) -> Indices:
        """Rows with a large gap, and about as many supporting rows, the largest likeliest, in random order.

        The worst rows alone would not do: they all pull one way, and need the others to make room. Rows whose gaps
        sum to less than `budget` never enter.
        """
        wanting = self.gaps > LOOSE * self.gaps.mean()
        escorts = self.rng.random(len(wanting)) * self.sizes.sum() < self.sizes * np.count_nonzero(wanting)
        inside = self.supporting & (wanting | escorts & (self.gaps > 0))
        outside = np.flatnonzero(~self.supporting & (self.gaps > 0))
        wanting[outside[_smallest(self.C * self.gaps[outside], budget)]] = False
        outside = outside[wanting[outside]]
        # Each new row costs a row of the kernel, so they come no faster than the support grows, the worst likeliest.
        most = max(int(np.count_nonzero(self.supporting)), WARM_SET)
        if len(outside) > most:
            keys = self.rng.exponential(size=len(outside)) / self.gaps[outside]
            outside = outside[np.argpartition(keys, most)[:most]]
        inside[outside] = True
        runs = self.rng.permutation(-(-len(inside) // RUN))
        order = (RUN * runs[:, None] + np.arange(RUN)).ravel()
        order = order[order < len(inside)]
        return order[inside[order]]

    def _round(self, chosen: Indices, allowed: float, headroom: float) -> float:
        """Solves for these rows, a working set at a time. Returns the work done, in passes."""
        rows, cache, cold = self.rows, self.cache, self.temperature < COLD * self.rows.margin
        negligible = negligible_multiplier(rows, self.C, self.temperature, allowed)
        size, chosen = _in_sets(chosen, min(COLD_SET if cold else WARM_SET, cache.capacity), rows.count)
        done = 0
        for group, slots in cache.serve(chosen, min(GROUP_ROWS, cache.capacity) // size * size):
            multipliers, seed = self.multipliers.take(group, axis=0), int(self.rng.integers(2**63))
            _core.WorkingSetAscent(
                rows, self.C, self.temperature, multipliers, group, size, cache.values, slots, self.diagonal[group],
                self.scores, self.intercept, self.stiffness, seed,
            ).run(REDUCTION, COLD_EFFORT if cold else WARM_EFFORT, negligible, 1.0, headroom)  # fmt: skip
            self.multipliers[group], self.exact = multipliers, False
            self._update(group)
            done += len(group)
            if self.monitor.limit():
                break
        self.intercept = _core.centred(self.intercept + self.stiffness * self.imbalance)
        return max(done / rows.count, 0.05)  # a round also reads every row's scores

    def _drop(self, budget: float) -> Standing:
        """Drops the rows whose coefficients the tolerance cannot see."""
        costs = np.where(self.supporting, self.sizes * max(self.temperature, self.rows.margin), self.C * self.gaps)
        dropped = _smallest(costs, budget)
        self.multipliers[dropped] = 0
        self._apply(dropped)
        return self._standing()

    def _rescore(self) -> None:
        if not self.exact:
            (self.scores[:, : self.rows.count],) = exact_scores(self.cache.blocks, self.cache.rows, [self.coefficients])
            self.imbalance, self.exact = self.coefficients.sum(axis=0), True

    def _offer(self) -> Standing:
        standing = self._standing()
        weights = np.column_stack([self.coefficients.T, self.intercept])
        self.monitor.offer(standing.objective, weights if self.relative else _core.centred(weights))
        self.monitor.certify(self._bound(standing))
        return standing


def _in_sets(chosen: Indices, most: int, count: int) -> tuple[int, Indices]:
    """An even size of sets, and the rows sorted within each, so that the cache is read in order."""
    size = math.ceil(len(chosen) / math.ceil(len(chosen) / most)) if len(chosen) else 1
    return size, np.sort(chosen + count * (np.arange(len(chosen)) // size)) % count


def _smallest(costs: Floats, budget: float) -> Indices:
    """As many of the smallest costs as the budget covers."""
    affordable = np.flatnonzero(costs < budget)
    order = affordable[np.argsort(costs[affordable])]
    return order[: np.searchsorted(np.cumsum(costs[order]), budget)]
