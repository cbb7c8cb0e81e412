"""Where the kernel ascent begins, given the fits before it."""

from typing import NamedTuple

import numpy as np

from ... import _core
from ..._core import ScoredRows
from ..._types import Floats, Indices
from ..ascent.driver import rescaled
from ..result import Point

# A start repeats this share of the path's last move. The whole move would add the two fits' errors too.
MOMENTUM = 0.6


class Start(NamedTuple):
    multipliers: Floats  # rows x classes
    intercept: Floats


class Starts:
    """`used` lists which of a point's coefficients belong to `rows`."""

    def __init__(self, rows: ScoredRows, used: Indices) -> None:
        self.rows, self.used = rows, used
        self.behind: tuple[Point, Start] | None = None

    def coefficients(self, point: Point) -> Floats:
        """Classes x rows."""
        return point.coefficients[:, self.used]

    def at(self, point: Point) -> Start:
        """Copies of its multipliers and intercepts."""
        rows, multipliers = self.rows, point.multipliers
        if multipliers is None or multipliers.shape != (rows.classes, rows.count):
            coefficients, own = self.coefficients(point), (rows.labels, np.arange(rows.count))
            centring = 0 if _core.is_relative(rows.loss) else coefficients[own]
            multipliers = (centring - coefficients) / (point.C * rows.weights)
            multipliers[own] = 0
        intercept = point.coefficients[:, -1].copy() if rows.intercept else np.zeros(rows.classes)
        return Start(np.array(multipliers.T, order="C"), intercept)

    def after(self, point: Point, C: float, temperature: float) -> Start:
        """A guess for the next problem. While a path keeps its direction, so do the multipliers."""
        here, behind = self.at(point), self.behind
        self.behind = point, here
        if behind is None or (share := _onward(behind[0], point, C, temperature)) == 0:
            return Start(rescaled(here.multipliers.T, point.C, C), here.intercept.copy())
        multipliers, intercept = (now + share * (now - old) for now, old in zip(here, behind[1], strict=True))
        return Start(multipliers, intercept)


def _onward(before: Point, last: Point, C: float, temperature: float) -> float:
    """The share of the last move to repeat, by the logarithms of C and T; 0 unless the path goes on the same way."""
    Cs, temperatures = (before.C, last.C, C), (before.temperature, last.temperature, temperature)
    if any(temperatures) and not all(temperatures):
        return 0.0
    old, new = np.diff(np.log([Cs, [each or 1 for each in temperatures]])).T
    return MOMENTUM * min(float(old @ new / (old @ old)), 1) if old @ new > 0 else 0.0
