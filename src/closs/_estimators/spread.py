"""The scale of the data, from which a search takes its first C and gamma."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._types import Floats, Indices, Table

# A sample will do, since a search needs its start only to within a factor of about two.
SAMPLE_ENTRIES, LEAST_ROWS, MOST_ROWS = 100_000, 100, 1000
OUTLIER = 10  # times the mean squared distance from the centre; under a tenth of the weight can lie beyond


class Columns(NamedTuple):
    """Weighted statistics of each column."""

    means: Floats
    variances: Floats
    densities: Floats  # the share of the rows that are not zero

    def typical_square(self) -> float:
        """The mean squared distance of a row from the centre, if each column's entries had the median column's size.

        The plain sum of variances would be that of the one largest column, where columns have unlike units.
        """
        varied = self.variances > 0
        if not varied.any():
            return 0.0
        return float(np.median(self.variances[varied] / self.densities[varied]) * self.densities[varied].sum())


def sample_rows(weights: Floats, wanted: int) -> Indices:
    """Evenly spaced among the rows that have weight."""
    used = np.flatnonzero(weights)
    return used if len(used) <= wanted else used[np.linspace(0, len(used) - 1, wanted).astype(int)]


def column_statistics(X: Table, weights: Floats) -> Columns:
    """Of a sample of the rows, less its outliers. Values too large to square give results that are not finite."""
    rows = sample_rows(weights, min(max(SAMPLE_ENTRIES // X.shape[1], LEAST_ROWS), MOST_ROWS))
    sample, shares = X[rows].astype(np.float64), weights[rows] / weights[rows].sum()
    with np.errstate(all="ignore"):
        means = sample.T @ shares
        if sp.issparse(sample):
            squares = sample.power(2).sum(axis=1) - 2 * (sample @ means) + means @ means
        else:
            squares = ((sample - means) ** 2).sum(axis=1)
        kept = np.flatnonzero(~(squares > OUTLIER * abs(shares @ squares)))
        columns = _columns(sample[kept], shares[kept] / shares[kept].sum())
        return columns if columns.variances.any() else _columns(sample, shares)


def _columns(X: Table, shares: Floats) -> Columns:
    (n, p), means = X.shape, X.T @ shares
    if sp.issparse(X):
        entries = X.tocoo()
        stored = shares[entries.row] * (entries.data != 0)
        densities = np.bincount(entries.col, stored, p).astype(np.float64)
        has_zeros = np.bincount(entries.col, entries.data != 0, p) < n
        variances = np.where(has_zeros, 1 - densities, 0) * means**2
        variances += np.bincount(entries.col, stored * (entries.data - means[entries.col]) ** 2, p)
    else:
        densities, variances = shares @ (X != 0), shares @ (X - means) ** 2
    constant = np.sqrt(variances) <= 1e-12 * np.abs(means)  # but for the rounding of the mean
    return Columns(means, np.where(constant, 0, variances), densities)


def row_weight(sample_weights: Floats) -> float:
    """The weight that counts as one row. Whole weights from 1 up are repeats; any others are only relative."""
    positive = sample_weights[sample_weights > 0]
    return 1.0 if positive.min() == 1 and (positive == np.floor(positive)).all() else float(positive.mean())
