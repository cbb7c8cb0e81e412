"""The intercepts of a linear dual ascent, by the augmented Lagrangian method."""

import math
from typing import NamedTuple

import numpy as np

from ..._core import Rows
from ..._inputs.matrices import RowView, is_sparse, row_spans
from ..._types import Floats, Table

CREEPING, SETTLING = 0.6, 0.3  # see `Intercepts._adapt_step`
STEP_CHANGE, MAX_STEP_GROWTH = 1.5, 40  # in one round, and in all


class ConstantColumn(NamedTuple):
    """The first or last column of a design without a free intercept, if all its entries are one value."""

    column: int
    value: float


def constant_column(X: Table) -> ConstantColumn | None:
    """A last or first column with one non-zero value, as users add in place of an intercept."""
    for column, is_last in ((X.shape[1] - 1, True), (0, False)):
        if is_sparse(X):
            source, starts, ends = row_spans(X)
            at = ends - 1 if is_last else starts
            if not ((starts < ends).all() and (source.indices[at] == column).all()):
                continue
            values = source.data[at]
        else:
            values = X.X[X.rows, column] if isinstance(X, RowView) else X[:, column]
        if 1e-50 < abs(float(values[0])) < 1e50 and (values == values[0]).all():
            return ConstantColumn(column, float(values[0]))
    return None


class Intercepts:
    """Each class's constant score a, which has the penalty `ridge` |a|^2 / 2: 0 if it is free.

    A column of ones would couple all rows, and slow the ascent. So a has a proximal term about its last value, under
    which it moves as the coefficient of a smaller constant would, whose square is `step`. With s the sum over the rows
    of the dual coefficients at C (a_i in epochs.h), and q as in linear.py,

        a = (1 - q step ridge) last a + q step s.

    Momentum would make a oscillate, so it has none.
    """

    def __init__(self, rows: Rows, constant: ConstantColumn | None, step: float, C: float, T: float) -> None:
        last = rows.shape[1] - 1
        self.constant = ConstantColumn(last, 1.0) if rows.intercept else constant
        self.values, self.move = np.zeros(rows.classes), np.zeros(rows.classes)
        self.step, self.ridge, self.other_columns = 0.0, 0.0, slice(None)
        if self.constant is not None:
            self.other_columns = slice(0, last) if self.constant.column == last else slice(1, None)
            # At small C, the loss alone must move it, and over about the margin or the temperature.
            self.step = step + rows.classes * max(rows.margin, T) / (C * rows.total_weight)
            self.ridge = 0.0 if rows.intercept else self.constant.value**-2
        self.most_step = min(MAX_STEP_GROWTH * self.step, 1 / self.ridge if self.ridge else math.inf)
        self.least_step = self.step = min(self.step, self.most_step)

    def begin(self, model: Floats, implied: Floats, q: float) -> Floats:
        """Starts from a model, and returns a for multipliers that imply the coefficients `implied`."""
        if self.constant is None:
            return self.values
        column, value = self.constant
        self.values = model[:, column] * value
        return self.values + q * self.step * (implied[:, column] / value - self.ridge * self.values)

    def advance(self, current: Floats, old_q: float, q: float) -> tuple[float, float]:
        """Makes `current` the last a, and changes it in place to the a that follows.

        Returns its penalty, and its part of the residual |B - V|^2 / 2."""
        if self.constant is None:
            return 0, 0
        last_move, self.move, self.values = self.move, current - self.values, current.copy()
        imbalance = self.move * (1 / (old_q * self.step) - self.ridge)  # s - ridge a
        self._adapt_step(float(self.move @ last_move) / (float(last_move @ last_move) or math.inf))
        current += q * self.step * imbalance
        if self.ridge == 0:
            return 0, 0
        return self.ridge * float(self.values @ self.values) / 2, float(imbalance @ imbalance) / self.ridge / 2

    def _adapt_step(self, kept: float) -> None:
        """`kept` is the share of the last move that this one repeats. Near 1, a is creeping towards its optimum."""
        if kept > CREEPING:
            self.step = min(self.step * STEP_CHANGE, self.most_step)
        elif kept < SETTLING:
            self.step = max(self.step / STEP_CHANGE, self.least_step)

    def write(self, model: Floats) -> None:
        if self.constant is not None:
            model[:, self.constant.column] = self.values / self.constant.value
