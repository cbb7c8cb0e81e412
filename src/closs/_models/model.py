"""What every fitted model does: from rows to scores, and from scores to labels and probabilities."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Team
from .._types import Floats, Table

LOG_OF_ZERO = float(np.log(np.finfo(np.float64).tiny))  # stands for -inf, for a class that had no weight


class InverseLink(NamedTuple):
    """Maps a margin vector to the probabilities under which it minimises the expected value of this loss."""

    loss: str
    temperature: float
    margin: float

    @classmethod
    def softmax(cls, scale: float) -> "InverseLink":
        """softmax(scale * scores). Without a margin, the Crammer-Singer loss is the log loss."""
        return cls("crammer_singer", 1 / scale, 0.0)

    @property
    def is_softmax(self) -> bool:
        return self.loss == "crammer_singer" and self.margin == 0

    def __call__(self, scores: Floats, team: Team, *, log: bool = False) -> Floats:
        formula = "log_probabilities" if log else "probabilities"
        return _core.loss_formula(team, formula, self.loss, scores, None, self.temperature, self.margin)


@dataclass(frozen=True, eq=False)
class Model:
    """A classifier that gives each row a score for each class."""

    classes: np.ndarray[Any, Any]
    active: np.ndarray[Any, Any]  # by class, whether it had weight in the fit; no other class is ever predicted
    link: InverseLink  # at temperature 0 there are no probabilities

    def margin_vectors(self, X: Table, team: Team) -> Floats:
        """Scores that sum to zero over the active classes, with 0 for the others. The shape is rows x classes."""
        raise NotImplementedError

    def decision_scores(self, X: Table, team: Team) -> Floats:
        """The margin vectors, or scores that differ from them by one number for each row."""
        return self.margin_vectors(X, team)

    def of_active(self, scores: Floats) -> Floats:
        return scores if self.active.all() else scores[:, self.active]

    def labels(self, scores: Floats) -> np.ndarray[Any, Any]:
        return np.asarray(self.classes[self.active][self.of_active(scores).argmax(axis=1)])

    def decision_function(self, scores: Floats) -> Floats:
        """scikit-learn's form of the decision scores. A class without weight never has the largest, even in a tie."""
        if len(self.classes) == 2:
            return scores[:, 1] - scores[:, 0]
        if not self.active.all():
            ceiling = np.nextafter(self.of_active(scores).max(axis=1, keepdims=True), -np.inf)
            scores[:, ~self.active] = np.minimum(scores[:, ~self.active], ceiling)
        return scores

    def probabilities(self, scores: Floats, team: Team, *, log: bool = False) -> Floats:
        """From margin vectors to the probabilities of all classes, or to their logarithms."""
        scores = self.of_active(scores)
        values = self.link(scores, team, log=log)
        if self.link.is_softmax:  # where scores all but tie, rounding must not change the most probable class
            predicted = scores.argmax(axis=1)
            tied = np.flatnonzero(values.argmax(axis=1) != predicted)
            if len(tied):
                values[tied, predicted[tied]] = np.nextafter(values[tied].max(axis=1), np.inf)
        if self.active.all():
            return values
        out = np.full((len(values), len(self.active)), LOG_OF_ZERO if log else 0.0)
        if log:
            np.minimum(out, values.min(axis=1, keepdims=True), out=out)
        out[:, self.active] = values
        return out


@dataclass(frozen=True, eq=False)
class AffineModel(Model):
    """Scores are products with rows of coefficients, plus intercepts.

    Both are in scikit-learn's layout: a row for each class or, with two classes, one row for the second less the first.
    """

    intercept: Floats

    def _with_intercept(self, products: Floats) -> Floats:
        """Scores for all classes. The user may have edited the arrays, so their shapes are checked."""
        rows = 1 if len(self.classes) == 2 else len(self.classes)
        if products.shape[1] != rows or np.shape(self.intercept) not in ((rows,), ()):
            raise ValueError(
                f"The fitted attributes disagree: {len(self.classes)} classes need {rows} rows of coefficients and "
                f"intercepts. Got {products.shape[1]} rows, and an intercept_ of shape {np.shape(self.intercept)}."
            )
        products += self.intercept
        return products * [-0.5, 0.5] if len(self.classes) == 2 else products


def to_public_rows(rows: Floats, active: np.ndarray[Any, Any]) -> Floats:
    """From a row for each active class, to scikit-learn's layout."""
    if len(active) == 2:
        return rows[1:] - rows[:1]
    if active.all():
        return rows
    public = np.zeros((len(active), *rows.shape[1:]))
    public[active] = rows
    return public


def from_public_rows(rows: Floats, active: np.ndarray[Any, Any]) -> Floats:
    """From scikit-learn's layout, to a new array with a row for each active class."""
    return np.concatenate([-rows, rows]) / 2 if len(active) == 2 else rows[active]
