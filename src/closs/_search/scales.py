"""The scales of the data, measured on a sample of rows. A search takes its range of C and gamma from them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import pairwise_distances

from .._types import Floats, Table
from .repeats.distinct import ROUNDING, DistinctRows

# A sample will do, since a search needs its start only to within a factor of about two.
SAMPLE_ENTRIES, MIN_ROWS, MAX_ROWS = 100_000, 100, 1000
# A row is an outlier if its squared distance from the mean is over OUTLIER_RATIO times this quantile of all of them.
OUTLIER_RATIO, USUAL_QUANTILE = 30, 0.8
MAX_FACTORED_COLUMNS = 100  # with more, the correlations would cost a good part of a small search
MIN_ENTRIES = 30  # that are not zero, for a rare column to be worth a trial at its own scale
MIN_RESIDUAL = 1e-9  # a column with less of its variance left, given the others, is a combination of them


@dataclass(frozen=True, eq=False)
class Scales:
    """Weighted statistics of each column, on a sample without its outliers."""

    sample: Table
    shares: Floats  # the weights of the sample's rows, which sum to 1
    means: Floats
    variances: Floats
    densities: Floats  # the share of the rows that are not zero

    @classmethod
    def of(cls, X: Table, distinct: DistinctRows) -> Self:
        size = min(max(SAMPLE_ENTRIES // X.shape[1], MIN_ROWS), MAX_ROWS)
        sample, counts = X[distinct.rows[:size]].astype(np.float64), distinct.counts[:size]
        counts = np.minimum(counts, len(counts) * np.median(counts))  # or one heavy row would hide all the spread
        if sp.issparse(sample) and X.shape[1] <= MAX_FACTORED_COLUMNS:
            sample = sample.toarray()
        scales = cls._measure(sample, counts / counts.sum())
        for _ in range(3):  # the largest outliers move the centre, and so hide the smaller ones
            squares = scales._squared_distances()
            usual = np.sort(squares)[int(USUAL_QUANTILE * len(squares))]
            kept = np.flatnonzero(squares <= OUTLIER_RATIO * usual)
            if not 0 < len(kept) < len(squares):
                break
            trimmed = cls._measure(scales.sample[kept], scales.shares[kept] / scales.shares[kept].sum())
            scales = trimmed if trimmed.variances.any() else scales
        return scales

    @classmethod
    def _measure(cls, X: Table, shares: Floats) -> Self:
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
        constant = np.sqrt(variances) <= ROUNDING * np.abs(means)  # but for the rounding of the mean
        return cls(X, shares, means, np.where(constant, 0, variances), densities)

    def _squared_distances(self) -> Floats:
        """The squared distance of each of the sample's rows from their mean."""
        if sp.issparse(self.sample):
            squares = self.sample.power(2).sum(axis=1) - 2 * (self.sample @ self.means) + self.means @ self.means
            return np.asarray(squares)
        centred = self.sample - self.means
        return np.asarray(np.einsum("ij,ij->i", centred, centred))

    def direction_variances(self) -> Floats:
        """Stand-ins for the covariance's eigenvalues: the columns' variances, and the pivots of its Cholesky factor.

        A column that is mostly zero counts by the size of its other entries: being rare does not make it small.
        """
        varied = np.flatnonzero(self.variances)
        sizes = self.variances[varied] / self.densities[varied]
        if not 1 < len(varied) <= min(MAX_FACTORED_COLUMNS, self.sample.shape[0] // 2):
            return sizes
        columns = self.sample[:, varied]
        standard = (columns.toarray() if sp.issparse(columns) else columns) - self.means[varied]
        standard *= np.sqrt(self.shares)[:, None] / np.sqrt(self.variances[varied])
        factor, pivots, rank, _ = dpstrf(standard.T @ standard, tol=MIN_RESIDUAL)
        return np.r_[sizes, sizes[pivots[:rank] - 1] * factor.diagonal()[:rank] ** 2]

    def rare_variances(self, rows: float) -> Floats:
        """Those of the mostly zero columns that have enough other entries, among so many rows, to learn from."""
        is_rare = (self.densities < 0.5) & (self.densities * rows >= MIN_ENTRIES) & (self.variances > 0)
        return self.variances[is_rare & (len(is_rare) <= MAX_FACTORED_COLUMNS)]

    def neighbour_distance(self, *, squared: bool) -> float:
        """The median distance to the nearest different row, among MIN_ROWS rows: squared Euclidean, or Manhattan."""
        rows = self.sample[:MIN_ROWS]
        if sp.issparse(rows):
            rows = sp.csr_array((rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)), rows.shape)
            distances = pairwise_distances(rows, metric="euclidean" if squared else "manhattan") ** (1 + squared)
        else:
            distances = squareform(pdist(rows, "sqeuclidean" if squared else "cityblock"))
        distances[distances <= ROUNDING**2 * distances.max()] = math.inf
        return float(np.median(distances.min(axis=1)))
