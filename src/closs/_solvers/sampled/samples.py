"""Samples of the rows, and the passes that draw them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from ..._core import Rows
from ..._inputs.matrices import as_matrix
from ..._types import Floats, Indices, Table


class Sample(NamedTuple):
    """A copy of some rows. Each stands for `factors` times its weight: that is 1 over its chance of being drawn."""

    X: Table
    labels: Indices
    weights: Floats
    factors: Floats


class Chances(NamedTuple):
    """How a survey draws its rows; see `Survey` in closs_core/rows/rows.h. If it would draw more than `max_rows`, it
    keeps about that many of them."""

    metric: Floats
    floors: Floats
    smoothing: float
    gradient_share: float
    seed: int
    max_rows: float


class Sampler(Protocol):
    """Draws from rows that are in this process or on a cluster."""

    def draw(self, by_class: Floats, seed: int) -> Sample:
        """Draws each row with a chance of its weight times `by_class[label]`. It reads only those rows."""

    def survey(self, coefficients: Floats, temperature: float, chances: Chances) -> tuple[float, Floats, Sample]:
        """One pass. It returns the loss, its gradient and a sample, and leaves the rows with their multipliers."""

    def set_multipliers(self, multipliers: Floats) -> None:
        """Replaces the multipliers of the rows in the last sample."""


class LocalSampler:
    """The `Sampler` of rows in this process."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.drawn: Indices = np.empty(0, np.int64)

    def draw(self, by_class: Floats, seed: int) -> Sample:
        chances = by_class[self.rows.labels]
        chances *= self.rows.weights
        # A child stream, since the caller may have made or shuffled the rows with the same seed.
        (generator,) = np.random.default_rng(seed).spawn(1)
        drawn = np.flatnonzero(generator.random(len(chances), np.float32) < chances)
        return self._copy(drawn, 1 / np.minimum(chances[drawn], 1))

    def survey(self, coefficients: Floats, temperature: float, chances: Chances) -> tuple[float, Floats, Sample]:
        loss, gradient, drawn, factors = self.rows.survey(coefficients, temperature, chances)
        step = int(len(drawn) / chances.max_rows) + 1
        return loss, gradient, self._copy(drawn[::step], step * factors[::step].astype(np.float64))

    def set_multipliers(self, multipliers: Floats) -> None:
        self.rows.multipliers[:, self.drawn] = multipliers

    def _copy(self, drawn: Indices, factors: Floats) -> Sample:
        rows, self.drawn = self.rows, drawn
        return Sample(rows.design.matrix.source[drawn], rows.labels[drawn], rows.weights[drawn], factors)


def joined(parts: Sequence[Sample]) -> Sample:
    matrices, *columns = zip(*parts, strict=True)
    X = sp.vstack(matrices, format="csr") if sp.issparse(matrices[0]) else np.concatenate(matrices)
    return Sample(as_matrix(X) if X.shape[0] else X, *map(np.concatenate, columns))
