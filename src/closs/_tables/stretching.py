"""One round of metric learning: two values of a column move as far apart as a fitted model's scores differ at them.

It is the idea of recursive feature machines (Radhakrishnan, Beaglehole, Pandit and Belkin 2024), with differences in
place of gradients, and a length for each stretch of each column in place of one matrix.
"""

import numpy as np
from scipy.spatial.distance import cdist

from .._core import Team
from .._models.kernel import KernelModel
from .._types import Floats, Indices
from .encoding import Code, Encoding, LevelCode, evenly_spaced

PROBED_ROWS, PROBED_KNOTS = 64, 10  # more of either learned no better metric
MAX_EXPONENT = 30  # of one column's factor of the kernel, so that dividing by it cannot overflow float32
TINY = 1e-30  # no length falls to 0, so that every encoding of a table has the same coordinates


def stretched(
    first: Encoding, current: Encoding, model: KernelModel, states: np.ndarray, order: Indices, team: Team
) -> tuple[Encoding, Floats]:
    """The next encoding, and the root mean square effect of each column on the scores.

    `model` was fitted under `current`. `states` is columns x its support vectors, and `order` is a random one of those.
    The kernel is a product over the columns. So the scores of a row, with one column set to each of its states, need
    only that column's factor replaced.
    """
    states, dual_coef = states[:, order], model.dual_coef[:, order]
    sizes = np.cumsum(np.abs(dual_coef).sum(axis=0))  # rows are drawn by these, and so from near the boundaries
    rows = np.searchsorted(sizes, sizes[-1] * (np.arange(PROBED_ROWS) + 0.5) / PROBED_ROWS)
    X = np.hstack([current.codes[place].points[states[place]] for place in current.used])
    K = model.spec.between(X, X, team).values(rows, np.arange(len(X))).astype(np.float32)
    dual_coef = (dual_coef / max(sizes[-1], TINY)).astype(np.float32)

    codes, effects = list(first.codes), np.zeros(len(first.codes))
    for place in current.used:
        code = current.codes[place]
        exponents = np.minimum(model.spec.gamma * cdist(code.points, code.points, "cityblock"), MAX_EXPONENT)
        factors, probes = np.exp(-exponents).astype(np.float32), _probes(code)
        other_columns = K / factors[states[place, rows]].take(states[place], axis=1)
        terms = factors[probes].take(states[place], axis=1)[:, None, :] * dual_coef
        scores = (terms.reshape(-1, len(X)) @ other_columns.T).reshape(len(probes), -1)
        codes[place], effects[place] = _following(first.codes[place], probes, scores.astype(np.float64))
    return Encoding(codes).normalised(), effects


def _probes(code: Code) -> Indices:
    """The states to try. Knots are evenly spaced under the code, so they crowd where earlier rounds found a change."""
    if isinstance(code, LevelCode) or len(code.knots) <= PROBED_KNOTS:
        return np.arange(len(code.shares))
    return np.append(evenly_spaced(code.positions, PROBED_KNOTS), len(code.knots))


def _following(first: Code, probes: Indices, scores: Floats) -> tuple[Code, float]:
    """A code that follows the scores, which have a row for each probe; and their spread over the column's values.

    The code is scaled to that spread. Otherwise the small wiggles that noise leaves would add up to a long axis.
    """
    shares = first.shares
    if not isinstance(first, LevelCode) and len(probes) < len(shares):
        nearest = np.abs(first.positions[:, None] - first.positions[probes[:-1]]).argmin(axis=1)
        shares = np.append(np.bincount(nearest, shares[:-1], len(probes) - 1), shares[-1])
    deviations = np.linalg.norm(scores - shares @ scores, axis=1) + TINY
    if isinstance(first, LevelCode):
        lengths = deviations[:-1] * (first.heights > 0)
    else:
        steps = np.linalg.norm(np.diff(scores[:-1], axis=0), axis=1) + TINY
        positions = np.interp(first.positions, first.positions[probes[:-1]], np.append(0, np.cumsum(steps)))
        positions -= positions[np.abs(first.positions).argmin()]
        lengths = np.append(positions, deviations[-1] * (first.missing_height > 0))
    points, effect = first.with_lengths(lengths).points, float(np.sqrt(shares @ deviations**2))
    spread = np.sqrt(first.shares @ np.abs(points - first.shares @ points).sum(axis=1) ** 2)
    return first.with_lengths(lengths * effect / spread), effect
