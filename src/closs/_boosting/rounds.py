"""GentleBoost.C, a round at a time.

Zhang, Jordan, Li and Yeung, "Coherence Functions for Multicategory Margin-based Classification Methods", AISTATS 2009.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import Team, Trees
from .._types import Floats, Indices, Table
from .trees import sort_columns

LOSS = "crammer_singer"
MIN_CURVATURE = 1e-12  # keeps the weight of a row positive, however confidently it is classified


@dataclass(frozen=True, eq=False)
class BoostSettings:
    classes: int
    temperature: float
    margin: float
    step: float  # from a tree's values to scores
    max_leaves: int
    max_response: float
    seeds: Indices  # for each round, to break ties between splits


class Booster:
    """The trees so far, and the training rows' scores. Rows of weight 0 take no part."""

    def __init__(self, X: Table, labels: Indices, weights: Floats, settings: BoostSettings, team: Team) -> None:
        self.labels, self.weights, self.settings, self.team = labels, weights / weights.max(), settings, team
        self.features, self.columns = X.shape[1], sort_columns(X, weights > 0)
        self.scores = np.zeros((X.shape[0], settings.classes))
        self.nodes: list[NDArray[np.void]] = []  # an array for each tree, by round and then by class

    def add_round(self) -> None:
        """Fits tree j to -gradient_j / curvature_j, with weights curvature_j, by least squares.

        A response is limited by raising its curvature. Clipping it would drop most of the gradient of the rows that
        are most wrong, and the loss could then rise from round to round.
        """
        settings, values = self.settings, np.empty_like(self.scores)
        seed = settings.seeds[len(self.nodes) // settings.classes]
        priority = np.random.default_rng(seed).permutation(self.columns.columns)
        gradient, curvature = self._formula("gradient"), np.maximum(self._formula("hessian_diagonal"), MIN_CURVATURE)
        curvature = np.maximum(curvature, np.abs(gradient) / settings.max_response)
        responses = -gradient / curvature
        for j in range(settings.classes):
            nodes, values[:, j] = self.columns.grow(
                self.team, responses[:, j].copy(), curvature[:, j] * self.weights, priority, settings.max_leaves
            )
            self.nodes.append(nodes)
        self.scores += settings.step * (values - values.mean(axis=1, keepdims=True))

    def mean_loss(self) -> float:
        return float(np.average(self._formula("value"), weights=self.weights))

    def trees(self, first_round: int = 0) -> Trees:
        nodes = self.nodes[first_round * self.settings.classes :]
        return Trees(np.concatenate(nodes), [len(tree) for tree in nodes], self.features, self.settings.classes)

    def _formula(self, name: str) -> Floats:
        settings = self.settings
        return _core.loss_formula(
            self.team, name, LOSS, self.scores, self.labels, settings.temperature, settings.margin
        )
