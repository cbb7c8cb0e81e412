"""GentleBoost.C: boosted regression trees on the C-loss.

Zhang, Jordan, Li and Yeung, "Coherence Functions for Multicategory Margin-based Classification Methods", AISTATS 2009.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._core import Matrix, Team, Trees
from .._inputs.matrices import check_matrix, explain_non_finite
from .._inputs.targets import Targets, check_targets
from .._system import memory
from .._system.progress import progress_bar
from .._system.threads import thread_count, thread_team
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .classifier import MarginClassifier
from .trees import ENTRY_BYTES, Ensemble, sort_columns

_LOSS = "crammer_singer"
_LEAST_CURVATURE = 1e-12  # keeps a tree's weights positive where a row is decided
_SCORE_TABLES = 6  # arrays of rows x classes that a round holds at once
_RULES = {
    **check.COMMON_RULES,
    "n_estimators": check.whole(1),
    "temperature": check.POSITIVE,
    "max_leaf_nodes": check.whole(2),
    "learning_rate": check.POSITIVE,
    "class_weight": check.CLASS_WEIGHT,
    "max_response": check.POSITIVE | check.Rule("inf", lambda value: isinstance(value, float) and value == np.inf),
}


class GentleBoostC(MarginClassifier):
    """Gentle boosting of the C-loss: each round is a Newton step, with one regression tree for each class.

    Parameters
    ----------
    n_estimators : int, default=100
        Rounds.
    temperature : float, default=1.0
        T > 0.
    margin : float, default=1.0
    max_leaf_nodes : int, default=8
    learning_rate : float, default=1.0
        Shortens each round's step.
    max_response : float, default=4.0
        The trees' targets are clipped to this size. Unclipped, a few badly misclassified rows can wreck a round.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights. Probabilities then describe the reweighted classes.
    n_threads : int, optional
        By default, the cores that this process may use. It changes the time, never the result.
    random_state : int, RandomState or None, default=0
        Breaks ties between splits.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    estimators_ : array of DecisionTreeRegressor, shape (n_estimators, n_classes)
        Copies of the trees, with None in the column of a class that had no weight. They round X to float32, as
        scikit-learn's trees do and the booster does not.
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the fall in the trees' squared errors.
    train_loss_ : array of shape (n_estimators,)
        The weighted mean loss after each round.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from closs import GentleBoostC
    >>> X, y = load_iris(return_X_y=True)
    >>> GentleBoostC(10).fit(X, y).score(X, y)
    1.0
    """

    n_features_in_: int
    train_loss_: Floats
    _ensemble: Ensemble

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        temperature: float = 1.0,
        margin: float = 1.0,
        max_leaf_nodes: int = 8,
        learning_rate: float = 1.0,
        max_response: float = 4.0,
        class_weight: Any = None,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.temperature = temperature
        self.margin = margin
        self.max_leaf_nodes = max_leaf_nodes
        self.learning_rate = learning_rate
        self.max_response = max_response
        self.class_weight = class_weight
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None) -> Self:
        """Boost for `n_estimators` rounds. A sample weight of 2 is the same as repeating the row."""
        name, model = type(self).__name__, self._blank()
        check.check_parameters(name, vars(self), _RULES)
        X = check_matrix(model, X, reset=True)
        explain_non_finite(X, name)
        targets = check_targets(X, y, sample_weight, self.class_weight, name)
        n, m = X.shape[0], int(targets.active.sum())
        node_bytes = self.n_estimators * m * 2 * min(self.max_leaf_nodes, n) * _core.TREE_NODE.itemsize
        advice = "That grows with the entries of X, and with the numbers of classes, rounds and leaves."
        memory.require(ENTRY_BYTES * X.size + 8 * _SCORE_TABLES * m * n + node_bytes, "Boosting", advice)
        model.classes_, model._active = targets.classes, targets.active
        model._fitted = {
            "loss": _LOSS,
            "temperature": float(self.temperature),
            "margin": float(self.margin),
            "step": float(self.learning_rate * self.temperature * (m - 1) / m),
            "precision": "float64",
        }
        with thread_team(self.n_threads) as team:
            model._boost(X, targets, team)
        return self._adopt(model)

    def _boost(self, X: Table, targets: Targets, team: Team) -> None:
        """Each round fits tree j to -gradient_j / curvature_j, with weights curvature_j, by least squares."""
        m, weights = int(self._active.sum()), targets.weights / targets.weights.max()
        columns, scores = sort_columns(X, weights > 0), np.zeros((X.shape[0], m))
        seeds = np.random.default_rng(check.draw_seed(self.random_state)).integers(2**31, size=self.n_estimators)
        max_leaves, trees = min(self.max_leaf_nodes, len(weights)), []
        self.train_loss_ = np.empty(self.n_estimators)

        def formula(name: str) -> Floats:
            return _core.loss_formula(team, name, _LOSS, scores, targets.labels, self.temperature, self.margin)

        with progress_bar(self.verbose, type(self).__name__, " rounds", self.n_estimators) as bar:
            for index, seed in enumerate(seeds):
                priority = np.random.default_rng(seed).permutation(columns.columns)
                curvature = np.maximum(formula("hessian_diagonal"), _LEAST_CURVATURE)
                responses = np.clip(-formula("gradient") / curvature, -self.max_response, self.max_response)
                values = np.empty_like(scores)
                for j in range(m):
                    nodes, values[:, j] = columns.grow(
                        team, responses[:, j].copy(), curvature[:, j] * weights, priority, max_leaves
                    )
                    trees.append(nodes)
                scores += self._scaled(values)
                self.train_loss_[index] = np.average(formula("value"), weights=weights)
                bar.set_postfix_str(f"loss={self.train_loss_[index]:.4g}", refresh=False)
                bar.update()
        packed = Trees(np.concatenate(trees), [len(nodes) for nodes in trees], X.shape[1], m)
        self._ensemble = Ensemble(packed, np.full(len(trees), max_leaves), seeds.repeat(m))

    def _scaled(self, values: Floats) -> Floats:
        """From sums of trees' values, to scores that sum to zero."""
        return self._fitted["step"] * (values - values.mean(axis=1, keepdims=True))

    def _stages(self, X: Table, team: Team, rounds_each: int) -> Iterator[Floats]:
        """The margin vectors after each `rounds_each` rounds."""
        explain_non_finite(X, type(self).__name__)
        if "precision" not in self._fitted:  # trees from format 1 chose their thresholds among float32 values
            with np.errstate(over="ignore", under="ignore"):
                X = X.astype(np.float32, copy=False)
        trees, matrix = self._ensemble.trees, Matrix(X)
        totals = np.zeros((X.shape[0], trees.classes))

        def stage(first: int) -> Floats:
            trees.add_values(team, matrix, first, first + rounds_each, totals)
            scores = np.zeros((len(totals), len(self.classes_)))
            scores[:, self._active] = self._scaled(totals)
            return scores

        return map(stage, range(0, trees.rounds, rounds_each))

    def _scores(self, X: Table, team: Team) -> Floats:
        return next(self._stages(X, team, self._ensemble.trees.rounds))

    def _staged_scores(self, X: MatrixLike) -> Iterator[Floats]:
        return self._stages(self._checked(X), Team(thread_count(self.n_threads)), 1)

    def staged_predict(self, X: MatrixLike) -> Iterator[np.ndarray[Any, Any]]:
        """The predictions after each round."""
        return map(self._likeliest, self._staged_scores(X))

    def staged_predict_proba(self, X: MatrixLike) -> Iterator[Floats]:
        """The class probabilities after each round."""
        return (self._probabilities(scores, "probabilities", 0.0) for scores in self._staged_scores(X))

    @property
    def estimators_(self) -> np.ndarray[Any, Any]:
        check_is_fitted(self)
        regressors = np.empty((self._ensemble.trees.rounds, len(self.classes_)), object)
        regressors[:, self._active] = self._ensemble.regressors
        return regressors

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        return self._ensemble.importances()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_ensemble" in state:
            state["estimators_"] = state.pop("_ensemble").saved()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "estimators_" in state:
            saved = self.__dict__.pop("estimators_")
            self._ensemble = Ensemble.load(saved, self.n_features_in_, int(np.count_nonzero(self._active)))


GentleBoostC.__module__ = "closs"
