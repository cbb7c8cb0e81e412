"""Moves a model from a factor's pivot rows, which may lie anywhere, onto its support vectors.

The optimum lies in the span of the rows on or inside the margin (the representer theorem), and users read `support_`
as those rows.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve

from ... import _core
from ..._kernels.factor import PivotedCholesky
from ..._solvers.kernel.certificate import Certifier
from ..._types import Floats, Indices

# A score's own error is about NEAR_MARGIN x margin x sqrt(tol), so rows that near to having a loss may support.
NEAR_MARGIN = 0.3
ATTEMPTS, WIDENING = 3, 4  # each attempt takes in rows so many times as far from the margin
VISIBLE_MULTIPLIER = 0.01  # a multiplier under this share of tol counts as 0


def support_sets(certifier: Certifier, model: Floats, scores: Floats, T: float, tol: float) -> Iterator[Indices]:
    """Ever larger sets of rows worth trying. Above T = 0 every row has a multiplier, so a set must shrink the model."""
    nearness = certifier.largest_violations(scores, model[:, -1]) - T * math.log(VISIBLE_MULTIPLIER * min(tol, 1))
    used = model[:, :-1].any(axis=0)
    for attempt in range(ATTEMPTS):
        near = nearness > -NEAR_MARGIN * math.sqrt(min(tol, 1e-3)) * certifier.rows.margin * WIDENING**attempt
        if not near.any() or near[used].all() or (T > 0 and near.sum() >= used.sum()):
            return
        yield np.flatnonzero(near)


def projected(
    certifier: Certifier, model: Floats, support: Indices, guess: Floats | None, residual: float, most_rank: int
) -> Floats:
    """The model on the rows `support` that is nearest to `model`, and so gives those rows the same scores.

    It is `guess` (rows x classes) or zero, plus a correction on a basis that spans those rows to a mean `residual`.
    """
    blocks, sources = certifier.blocks, certifier.used[support]
    result = np.zeros_like(model)
    result[:, -1] = model[:, -1]
    if guess is not None:
        result[:, support] = guess[support].T
    basis = PivotedCholesky(blocks, sources, certifier.diagonal[support], seed=0)
    basis.extend(min(len(support), most_rank), target=residual * len(support))
    difference = (model - result)[:, :-1]
    differing = np.flatnonzero(difference.any(axis=0))
    if basis.rank and len(differing):
        missing = np.zeros((len(model), basis.rank))
        blocks.add_scores(certifier.used[differing], difference[:, differing].T, sources[basis.pivots], missing)
        root = basis.transposed[:, basis.pivots]
        result[:, support[basis.pivots]] += cho_solve((root, False), missing.T, check_finite=False).T
    result = _core.centred(result)
    if len(result) == 2:  # the public attributes hold one row
        result[0] = -result[1]
    return result
