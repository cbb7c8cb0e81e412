"""The test for a hinge whose optimum ignores the features, as it can when one class outweighs overlapping others."""

import numpy as np

from .._solvers.report import FitReport
from .._types import Floats

MIN_GAIN = 1e-9  # as a share of the objective; a fit that gains nothing stops at a tenth of this gap


def least_constant_hinge(loss: str, class_weights: Floats, *, intercept: bool) -> float:
    """The least summed hinge loss, at margin 1, of scores that are the same for every row."""
    weights = np.sort(class_weights[class_weights > 0])[::-1]
    m, total, minority = len(weights), weights.sum(), weights[1:].sum()
    if not intercept:
        return float(total if loss == "crammer_singer" else (m - 1) * total)
    if loss == "crammer_singer":  # all classes level, or the heaviest one margin ahead
        return float(min(total, 2 * minority))
    if loss == "lee_lin_wahba":  # every score at -1 but the heaviest class's
        return float(m * minority)
    assert loss == "weston_watkins"
    # Weston-Watkins puts the classes on levels one margin apart, heaviest first. least[k] places the first k classes,
    # of which those from i share the lowest level. A row pays 1 for each other class on its level or above, and 1 more
    # for each level between them.
    above, least = np.r_[0, np.cumsum(weights)], np.zeros(m + 1)
    for k in range(1, m + 1):
        i = np.arange(k)
        least[k] = np.min(least[i] + (k - 1) * (above[k] - above[i]) + i * (total - above[i]))
    return float(least[m])


def gains_nothing(report: FitReport, loss: str, class_costs: Floats, *, intercept: bool) -> bool:
    """Whether a fit at T = 0 is no better than constant scores. A class's cost is C times the margin and its weight."""
    bound = report.objective * (1 - report.gap)
    return bound >= (1 - MIN_GAIN) * least_constant_hinge(loss, class_costs, intercept=intercept)
