"""GentleBoost.C: boosted regression trees on the C-loss."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.tree import DecisionTreeRegressor

from .. import _core
from .._core import Team
from .._problems.matrices import check_matrix, explain_non_finite
from .._problems.targets import Targets, check_targets
from .._system import memory
from .._system.progress import progress_bar
from .._system.threads import thread_count
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .classifier import MarginClassifier
from .trees import flatten_trees, rebuild_trees

_LOSS = "crammer_singer"
_LEAST_CURVATURE = 1e-12  # keeps a tree's weights positive where a row is decided
_PREDICTION_ROWS = 4096  # for one thread to take through every tree while they are in cache
_RULES = {
    **check.COMMON_RULES,
    "n_estimators": check.whole(1),
    "temperature": check.POSITIVE,
    "max_leaf_nodes": check.whole(2),
    "learning_rate": check.POSITIVE,
    "max_response": check.POSITIVE | check.Rule("inf", lambda value: isinstance(value, float) and value == np.inf),
}


def _for_trees(X: Table, owner: str) -> Table:
    """float32, and for sparse rows int32 indices, which is what scikit-learn's trees read."""
    with np.errstate(over="ignore"):
        X = X.astype(np.float32, copy=False)
    explain_non_finite(X, owner)
    if sp.issparse(X):
        if max(X.nnz, *X.shape) >= 2**31:
            raise ValueError("scikit-learn's trees take sparse matrices with fewer than 2**31 entries and columns.")
        X = sp.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)
    return X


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
    n_threads : int, optional
        A round's trees are fitted in parallel; by default on the cores that this process may use.
    random_state : int, RandomState or None, default=0
        Breaks ties between splits.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    estimators_ : array of DecisionTreeRegressor, shape (n_estimators, n_classes)
        None in the column of a class that had no weight.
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

    estimators_: np.ndarray[Any, Any]
    train_loss_: Floats

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        temperature: float = 1.0,
        margin: float = 1.0,
        max_leaf_nodes: int = 8,
        learning_rate: float = 1.0,
        max_response: float = 4.0,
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
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None) -> Self:
        """Boost for `n_estimators` rounds. A sample weight of 2 is the same as repeating the row."""
        name, model = type(self).__name__, self._blank()
        check.check_parameters(name, vars(self), _RULES)
        X = _for_trees(check_matrix(model, X, reset=True), name)
        targets = check_targets(X, y, sample_weight, None, name)
        m = int(targets.active.sum())
        memory.require(self.n_estimators * m * 2000 + 40 * m * X.shape[0], "Boosting", memory.FEWER_CLASSES)
        model.classes_, model._active = targets.classes, targets.active
        step = self.learning_rate * self.temperature * (m - 1) / m
        model._fitted = {
            "loss": _LOSS,
            "temperature": float(self.temperature),
            "margin": float(self.margin),
            "step": step,
        }
        model._boost(X, targets)
        return self._adopt(model)

    def _boost(self, X: Table, targets: Targets) -> None:
        columns, weights = np.flatnonzero(self._active), targets.weights / targets.weights.max()
        by_column = X.tocsc() if sp.issparse(X) else X
        seeds = np.random.default_rng(check.draw_seed(self.random_state)).integers(2**31, size=self.n_estimators)
        scores = np.zeros((X.shape[0], len(columns)))
        self.estimators_ = np.empty((self.n_estimators, len(self.classes_)), object)
        self.train_loss_ = np.empty(self.n_estimators)

        def formula(name: str) -> Floats:
            return _core.loss_formula(Team(1), name, _LOSS, scores, targets.labels, self.temperature, self.margin)

        def fit_tree(responses: Floats, curvature: Floats, seed: int) -> tuple[DecisionTreeRegressor, Floats]:
            tree = DecisionTreeRegressor(max_leaf_nodes=self.max_leaf_nodes, random_state=int(seed))
            tree.fit(by_column, responses, curvature * weights, check_input=False)
            return tree, tree.predict(X, check_input=False)

        with (
            ThreadPoolExecutor(thread_count(self.n_threads)) as pool,
            progress_bar(self.verbose, type(self).__name__, " rounds", self.n_estimators) as bar,
        ):
            for index, seed in enumerate(seeds):
                curvature = np.maximum(formula("hessian_diagonal"), _LEAST_CURVATURE)
                responses = np.clip(-formula("gradient") / curvature, -self.max_response, self.max_response)
                trees, fits = zip(
                    *pool.map(fit_tree, responses.T.copy(), curvature.T, [seed] * len(columns)), strict=True
                )
                scores += self._fitted["step"] * _core.centred(np.array(fits)).T
                self.estimators_[index, columns] = trees
                self.train_loss_[index] = np.average(formula("value"), weights=weights)
                bar.set_postfix_str(f"loss={self.train_loss_[index]:.4g}", refresh=False)
                bar.update()

    def _stages(self, X: Table) -> Iterator[Floats]:
        scores = np.zeros((X.shape[0], len(self.classes_)))
        for trees in self.estimators_[:, self._active]:
            fits = np.array([tree.tree_.predict(X).ravel() for tree in trees])
            scores[:, self._active] += self._fitted["step"] * _core.centred(fits).T
            yield scores

    def _scores(self, X: Table, team: Team) -> Floats:
        def last_stage(first: int) -> Floats:
            *_, scores = self._stages(_for_trees(X[first : first + _PREDICTION_ROWS], type(self).__name__))
            return scores

        with ThreadPoolExecutor(thread_count(self.n_threads)) as pool:
            return np.concatenate(list(pool.map(last_stage, range(0, X.shape[0], _PREDICTION_ROWS))))

    def staged_predict(self, X: MatrixLike) -> Iterator[np.ndarray[Any, Any]]:
        """The predictions after each round."""
        return map(self._likeliest, self._stages(_for_trees(self._checked(X), type(self).__name__)))

    def staged_predict_proba(self, X: MatrixLike) -> Iterator[Floats]:
        """The class probabilities after each round."""
        stages = self._stages(_for_trees(self._checked(X), type(self).__name__))
        return (self._probabilities(scores, "probabilities", 0.0) for scores in stages)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "estimators_" in state:
            state["estimators_"] = flatten_trees(self.estimators_[:, self._active].ravel())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "estimators_" in state:
            trees = rebuild_trees(state["estimators_"], self.n_features_in_)
            self.estimators_ = np.empty((len(self.train_loss_), len(self.classes_)), object)
            self.estimators_[:, self._active] = trees.reshape(len(self.train_loss_), -1)


GentleBoostC.__module__ = "closs"
