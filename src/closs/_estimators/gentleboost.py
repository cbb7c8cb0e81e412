"""The boosting estimator."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._boosting.early_stopping import choose_rounds, in_unit_range
from .._boosting.rounds import LOSS, Booster, BoostSettings
from .._boosting.trees import ENTRY_BYTES, Ensemble
from .._core import Team
from .._inputs.matrices import explain_non_finite
from .._inputs.targets import check_targets
from .._models.model import InverseLink, from_public_rows, to_public_rows
from .._models.trees import TreeModel
from .._search.repeats.distinct import DistinctRows
from .._search.splits import TOO_FEW_TO_HOLD_OUT, default_splits
from .._system import memory
from .._system.progress import progress_bar
from .._system.threads import thread_count, thread_team
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .classifier import Attributes, Columns, MarginClassifier

_SCORE_TABLES = 6  # arrays of rows x classes that a round holds at once
_RULES = {
    **check.COMMON_RULES,
    "n_estimators": check.whole(1),
    "temperature": check.POSITIVE,
    "max_leaf_nodes": check.whole(2),
    "learning_rate": check.POSITIVE,
    "early_stopping": check.FLAG,
    "class_weight": check.CLASS_WEIGHT,
    "max_response": check.POSITIVE | check.Rule("inf", lambda value: isinstance(value, float) and value == np.inf),
}


class GentleBoostC(MarginClassifier):
    """Gentle boosting of the C-loss: each round is a Newton step, with one regression tree for each class.

    The method is that of Zhang, Jordan, Li and Yeung (AISTATS 2009).

    Parameters
    ----------
    n_estimators : int, default=100
        The most rounds.
    temperature : float, default=1.0
        T > 0.
    margin : float, default=1.0
    max_leaf_nodes : int, default=8
    learning_rate : float, default=0.3
        Shortens each round's step. The paper has 1, at which noisy classes overfit before rare ones are learned.
    max_response : float, default=4.0
        The trees' targets are limited to this size. Otherwise a few badly misclassified rows can wreck a round.
    early_stopping : bool, default=True
        Choose the number of rounds, and calibrate the probabilities, on the folds that `LinearMCLCV` uses; then boost
        on all rows. If False, it takes every round, and gives the loss's own probabilities, which are overconfident.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights. Probabilities then describe the reweighted classes.
    n_threads : int, optional
        By default, the cores that this process may use. It changes the time, never the result.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and breaks ties between splits.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    n_estimators_ : int
        The rounds taken.
    probability_scale_, calibration_offsets_
        With `early_stopping`, as in `LinearMCLCV`. The offsets are part of the scores.
    estimators_ : array of DecisionTreeRegressor, shape (n_estimators_, n_classes)
        Copies of the trees, with None in the column of a class that had no weight. They round X to float32, as
        scikit-learn's trees do and the booster does not.
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the fall in the trees' squared errors.
    train_loss_ : array of shape (n_estimators_,)
        The weighted mean loss after each round.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from closs import GentleBoostC
    >>> X, y = load_iris(return_X_y=True)
    >>> GentleBoostC(10).fit(X, y).score(X, y) > 0.95
    True
    """

    train_loss_: Floats
    probability_scale_: float
    calibration_offsets_: Floats
    _ensemble: Ensemble

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        temperature: float = 1.0,
        margin: float = 1.0,
        max_leaf_nodes: int = 8,
        learning_rate: float = 0.3,
        max_response: float = 4.0,
        early_stopping: bool = True,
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
        self.early_stopping = early_stopping
        self.class_weight = class_weight
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the trees. A sample weight of 2 is the same as repeating the row. The folds keep `groups` whole."""
        name, columns = type(self).__name__, Columns()
        check.check_parameters(name, vars(self), _RULES)
        X = self._training_rows(X, columns)
        explain_non_finite(X)
        targets = check_targets(X, y, sample_weight, self.class_weight, name)
        check_consistent_length(targets.labels, groups)
        seed, m = check.draw_seed(self.random_state), int(targets.active.sum())
        self._require_memory(X, m, boosters=1)
        settings = BoostSettings(
            classes=m,
            temperature=float(self.temperature),
            margin=float(self.margin),
            step=float(self.learning_rate * self.temperature * (m - 1) / m),
            max_leaves=min(self.max_leaf_nodes, X.shape[0]),
            max_response=self.max_response,
            seeds=np.random.default_rng(seed).integers(2**31, size=self.n_estimators),
        )
        fitted = {"loss": LOSS, "temperature": settings.temperature, "margin": settings.margin, "step": settings.step}
        attributes: Attributes = {"classes_": targets.classes, "_active": targets.active, **vars(columns)}
        attributes["_fitted"], rounds = fitted | {"precision": "float64"}, self.n_estimators

        total = None if self.early_stopping else rounds
        with thread_team(self.n_threads) as team, progress_bar(self.verbose, name, " rounds", total) as bar:
            if self.early_stopping:
                distinct = DistinctRows.of(in_unit_range(X, np.flatnonzero(targets.weights)), targets, seed, team)
                splits = default_splits(X, targets, distinct, groups, seed)
                self._require_memory(X, m, boosters=len(splits.each))
                if splits.in_sample_units is not None:
                    warnings.warn(TOO_FEW_TO_HOLD_OUT, stacklevel=2)
                rows = splits.held_out_rows(distinct)
                rounds, calibration = choose_rounds(X, targets, splits, rows, settings, team, bar)
                attributes["probability_scale_"] = float(calibration.scale)
                attributes["calibration_offsets_"] = to_public_rows(calibration.offsets, targets.active)
            booster, losses = Booster(X, targets.labels, targets.weights, settings, team), np.empty(rounds)
            for index in range(rounds):
                booster.add_round()
                losses[index] = booster.mean_loss()
                bar.set_postfix_str(f"loss={losses[index]:.4g}", refresh=False)
                bar.update()
        ensemble = Ensemble(
            booster.trees(), np.full(rounds * m, settings.max_leaves), settings.seeds[:rounds].repeat(m)
        )
        for optional in ("probability_scale_", "calibration_offsets_"):
            self.__dict__.pop(optional, None)
        return self._publish(attributes | {"train_loss_": losses, "_ensemble": ensemble})

    def _require_memory(self, X: Table, classes: int, boosters: int) -> None:
        rows = X.shape[0]
        node_bytes = self.n_estimators * classes * 2 * min(self.max_leaf_nodes, rows) * _core.TREE_NODE.itemsize
        advice = "That grows with the entries of X, and with the numbers of classes, rounds and leaves."
        needed = ENTRY_BYTES * X.size + 8 * _SCORE_TABLES * classes * rows + node_bytes
        memory.require(boosters * needed, "Boosting", advice)

    def _model(self) -> TreeModel:
        trees, fitted = self._ensemble.trees, self._fitted
        link, offsets = self._link(), np.zeros(trees.classes)
        if hasattr(self, "probability_scale_"):
            link = InverseLink.softmax(self.probability_scale_)
            offsets = from_public_rows(self.calibration_offsets_, self._active)
        return TreeModel(self.classes_, self._active, link, trees, fitted["step"], offsets, "precision" not in fitted)

    def _rows_to_predict(self, X: MatrixLike) -> Table:
        X = super()._rows_to_predict(X)
        explain_non_finite(X)  # a tree would send NaN down one side
        return X

    def _stages(self, X: MatrixLike) -> tuple[TreeModel, Iterator[Floats], Team]:
        """The model, and its margin vectors after each round."""
        model = self._checked_model()
        assert isinstance(model, TreeModel)
        team = Team(thread_count(self.n_threads))
        return model, model.stages(self._rows_to_predict(X), team, 1), team

    def staged_predict(self, X: MatrixLike) -> Iterator[np.ndarray[Any, Any]]:
        """The predictions after each round."""
        model, stages, _ = self._stages(X)
        return map(model.labels, stages)

    def staged_predict_proba(self, X: MatrixLike) -> Iterator[Floats]:
        """The class probabilities after each round. Any calibration is that of the last."""
        model, stages, team = self._stages(X)
        return (model.probabilities(scores, team) for scores in stages)

    @property
    def n_estimators_(self) -> int:
        check_is_fitted(self)
        return self._ensemble.trees.rounds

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
        super().__setstate__({"early_stopping": False, **state})  # boosters before format 3 took every round
        if "estimators_" in state:
            saved = self.__dict__.pop("estimators_")
            self._ensemble = Ensemble.load(saved, self.n_features_in_, int(np.count_nonzero(self._active)))


GentleBoostC.__module__ = "closs"
