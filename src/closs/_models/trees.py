"""The fitted booster."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._core import Matrix, Team, Trees
from .._types import Floats, Table
from .model import Model


@dataclass(frozen=True, eq=False)
class TreeModel(Model):
    """An active class's score is `step` times the sum of its trees, less the mean over the classes, plus its offset."""

    trees: Trees
    step: float
    offsets: Floats  # one for each active class; they sum to zero
    rounds_to_float32: bool  # trees that were saved in format 1 chose their thresholds among float32 values

    def margin_vectors(self, X: Table, team: Team) -> Floats:
        return next(self.stages(X, team, self.trees.rounds))

    def stages(self, X: Table, team: Team, rounds_each: int) -> Iterator[Floats]:
        """The margin vectors after each `rounds_each` rounds."""
        if self.rounds_to_float32:
            with np.errstate(over="ignore", under="ignore"):
                X = X.astype(np.float32, copy=False)
        matrix, totals = Matrix(X), np.zeros((X.shape[0], self.trees.classes))
        for first in range(0, self.trees.rounds, rounds_each):
            self.trees.add_values(team, matrix, first, first + rounds_each, totals)
            scores = np.zeros((len(totals), len(self.classes)))
            scores[:, self.active] = self.step * (totals - totals.mean(axis=1, keepdims=True)) + self.offsets
            yield scores
