"""Which features a proximal Newton fit works on."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._core import Bound, ProximalNewton, SparsePenalty
from ..._rows import WorkingSums
from ..._types import Floats, Indices

# Features whose gradient reaches this share of l1 join the working set, since they may soon be needed.
NEAR_SHARE = 0.7
GROWTH = 3  # the most working features for each one in use
MIN_FEATURES = 200  # and so many in any case, for each GROWTH classes or more
COPY_SHARE = 0.5  # columns are copied out only if they are fewer than this share of those that they come from
LONGEST_UNCHECKED = 4  # steps between two gradients of all the candidates
SETTLED_SHARE = 0.02  # while a check finds more than this share of the working features missing, every step makes one
ROUNDING = 1e-12  # relative, of the bound on a feature's gradient

Scalar = TypeVar("Scalar", bound=np.generic)


def sparse_bound(
    rows: WorkingSums, penalty: SparsePenalty, C: float, temperature: float, *, predicted: bool
) -> tuple[Bound, Floats, Floats]:
    """The bound from the rows' multipliers, C times their gradient, and its dual norm for each feature.

    The dual objective is C dual_loss - R*(V); docs/mathematics.md gives R*. Scaling the multipliers by a share scales
    V, and keeps at least that share of dual_loss, which is concave.
    """
    dual_loss, gradient = _core.feasible_terms(rows, None, temperature, predicted=predicted)
    assert gradient is not None
    gradient *= C
    norms, squared_distance = penalty.duals(gradient)
    bound = Bound(C * dual_loss * penalty.l1 / max(norms.max(), penalty.l1), 0.0)
    if penalty.l2 > 0 and C * dual_loss - (conjugate := squared_distance / (2 * penalty.l2)) > bound.value:
        bound = Bound(C * dual_loss - conjugate, conjugate)
    return bound, gradient, norms


class WorkingSetNewton(ProximalNewton):
    """Proximal Newton steps on a working set of features (Johnson and Guestrin 2015; Massias and others 2018).

    `candidates` are the features that are large enough to enter the model at this C. `columns` are those of them
    that the steps work on: the ones in use, and the ones nearest to violating the optimality conditions.
    """

    rows: WorkingSums
    penalty: SparsePenalty

    def __init__(self, rows: WorkingSums, penalty: SparsePenalty, squares: Floats, seed: int) -> None:
        super().__init__(rows, penalty, float(squares.sum()), seed)
        self.feature_squares, self.absolute_sums = squares, rows.absolute_sums()
        self.classes, self.features = len(rows.class_weights), len(squares)
        self.everything: Indices = np.arange(self.features)
        self.candidates: Indices = self.everything
        self.columns: Indices = self.everything
        self.in_use: Indices | None = None  # by the rows
        self.stored = 0.0  # entries in those columns
        self.unchecked, self.check_interval = 0, 1
        self.is_complete = False  # whether the last check found room for every violator

    @property
    def coefficients(self) -> Floats:
        return self.snapshot()()

    @property
    def column_squares(self) -> Floats:
        """Of the working columns, the intercept's included."""
        return self.with_intercept(self.feature_squares[self.columns], self.rows.total_weight)

    @property
    def typical_entries(self) -> Floats:
        """The size of each working column's entries, which its zeros do not lower."""
        absolute_sums = self.with_intercept(self.absolute_sums[self.columns], self.rows.total_weight)
        return self.column_squares / np.maximum(absolute_sums, 1e-300)

    def snapshot(self) -> Callable[[], Floats]:
        return functools.partial(self._widened, self.working_coefficients, self.columns, self.everything)

    def start(self, coefficients: Floats, C: float, temperature: float, *, has_multipliers: bool = False) -> float:
        # A feature is 0 at the optimum if no multipliers at all could give it a gradient of l1 (El Ghaoui and others
        # 2012). One is always kept, so that no table is empty.
        entry, norm = _core.derivative_bounds(self.rows.loss, self.classes)
        largest = C * self.absolute_sums * (norm if self.penalty.grouped else entry)
        is_candidate = largest >= min(self.penalty.l1 * (1 - ROUNDING), largest.max())
        self.candidates = self._worth_copying(np.flatnonzero(is_candidate), self.everything)
        if not is_candidate.all() and coefficients.any():
            coefficients = coefficients * self.with_intercept(is_candidate, True)
        if self.rows.intercept:  # shifting the columns of a model that is not centred adds one large number to them all
            coefficients = coefficients.copy(order="K")
            coefficients[:, -1] -= coefficients[:, -1].mean()
        return super().start(coefficients, C, temperature, has_multipliers=has_multipliers)

    def move_to(self, coefficients: Floats) -> float:
        used = np.flatnonzero(coefficients[:, : self.features].any(axis=0))
        if not np.isin(used, self.candidates).all():
            self.candidates = np.union1d(self.candidates, used)
        self.columns = self._worth_copying(used if len(used) else self.candidates[:1], self.candidates)
        self._use(self.columns)
        self.unchecked, self.check_interval = 1, 1
        return super().move_to(self._narrowed(coefficients, self.columns))

    def linearise(
        self, tau: float, negligible: float, extra_margin: float, *, update_multipliers: bool, averaged: bool
    ) -> float:
        is_check = self.unchecked >= self.check_interval
        self._use(self.candidates if is_check else self.columns)
        complementarity = super().linearise(
            tau, negligible, extra_margin, update_multipliers=update_multipliers, averaged=averaged
        )
        if is_check:
            self._choose_columns(self.gradient, self.penalty.duals(self.gradient)[0])
            self._use(self.columns)
        self.unchecked += 1
        return complementarity

    def bound(self, *, predicted: bool = True, for_display: bool = False) -> Bound:
        self._use(self.candidates)
        bound, gradient, norms = sparse_bound(self.rows, self.penalty, self.C, self.temperature, predicted=predicted)
        if predicted and not for_display:
            self._choose_columns(gradient, norms)
        return bound

    def use_all_columns(self) -> None:
        """Until the next step, the rows take tables of all the features."""
        self._use(self.everything)

    def with_intercept(self, by_feature: NDArray[Scalar], value: float) -> NDArray[Scalar]:
        return np.append(by_feature, value) if self.rows.intercept else by_feature

    def _choose_columns(self, gradient: Floats, norms: Floats) -> None:
        """From the gradient of all the candidates, and its dual norms."""
        candidates, coefficients = self.candidates, self.working_coefficients
        places = np.searchsorted(candidates, self.columns)
        used = places[coefficients[:, : len(places)].any(axis=0)]
        violators = np.count_nonzero(norms > self.penalty.l1)
        missing = violators - np.count_nonzero(norms[places] > self.penalty.l1)
        self.unchecked = 0
        settled = missing <= SETTLED_SHARE * len(used)
        self.check_interval = min(2 * self.check_interval, LONGEST_UNCHECKED) if settled else 1

        priorities = norms.copy()
        priorities[used] = math.inf
        chosen = np.flatnonzero(priorities >= min(NEAR_SHARE * self.penalty.l1, priorities.max()))
        most = max(GROWTH * len(used), MIN_FEATURES * max(self.classes // GROWTH, 1))
        if len(chosen) > most:
            chosen = np.sort(chosen[np.argpartition(priorities[chosen], -most)[-most:]])
        columns = self._worth_copying(candidates[chosen], candidates)
        if missing == 0 and len(columns) >= COPY_SHARE * len(self.columns):
            columns = self.columns
        self.is_complete = np.count_nonzero(norms[np.searchsorted(candidates, columns)] > self.penalty.l1) == violators
        self.confine(
            self._widened(coefficients, self.columns, columns),
            self._narrowed(gradient, np.searchsorted(candidates, columns)),
        )
        self.columns = columns

    @staticmethod
    def _worth_copying(columns: Indices, source: Indices) -> Indices:
        return columns if len(columns) < COPY_SHARE * len(source) else source

    def _use(self, columns: Indices) -> None:
        if columns is not self.in_use:
            self.stored = self.rows.use_columns(columns if len(columns) < self.features else None)
            self.in_use = columns

    def _narrowed(self, table: Floats, places: Indices) -> Floats:
        """The table's features at these places, and its intercepts."""
        if len(places) + self.rows.intercept == table.shape[1]:
            return table
        return np.asarray(table[:, self.with_intercept(places, -1)], order=self.rows.order)

    def _widened(self, table: Floats, old: Indices, new: Indices) -> Floats:
        """From a table of the `old` features to one of the `new`, which include all those that are not 0."""
        if np.array_equal(old, new):
            return table
        used = np.flatnonzero(table[:, : len(old)].any(axis=0))
        out = np.zeros((self.classes, len(new) + self.rows.intercept), order=self.rows.order)
        out[:, self.with_intercept(np.searchsorted(new, old[used]), -1)] = table[:, self.with_intercept(used, -1)]
        return out
