"""Statistics of the columns: the shift that centres them, and their sums of squares."""

import numpy as np

from .._core import Design, Matrix, Team
from .._types import Floats

SAMPLE_ROWS = 1024  # a shift only has to be near the mean


def centre(matrix: Matrix, weights: Floats, team: Team) -> Floats:
    """About the columns' weighted means. Sparse columns with an unstored entry get 0, so that they stay sparse."""
    rows = np.flatnonzero(weights)
    rows = rows[:: max(len(rows) // SAMPLE_ROWS, 1)]
    factors = np.zeros((len(weights), 1))
    factors[rows, 0] = weights[rows] / weights[rows].sum()
    design = Design(matrix, team, 1)
    means = design.transposed_product(factors)[0]
    if matrix.sparse:
        full = design.transposed_product(factors, "pattern")[0] > 1 - 1e-9
        if full.any():
            full = design.transposed_product(np.ones_like(factors), "pattern")[0] == len(weights)
        means[~full] = 0
    return means


def column_squares(design: Design, weights: Floats) -> Floats:
    """Each shifted column's weighted sum of squares. Rows of weight 0 are not read."""
    return Design(design.matrix, design.team, 1, design.shift).transposed_product(weights[:, None], "squares")[0]


def row_squares(design: Design) -> Floats:
    """Each shifted row's |x|^2."""
    ones = np.ones((1, len(design.shift)))
    return Design(design.matrix, design.team, 1, design.shift).product(ones, "squares")[:, 0]
