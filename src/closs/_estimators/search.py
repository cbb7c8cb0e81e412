"""Grid search that walks C and the temperature as paths within each fold."""

import copy
import math
import numbers
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from .._problems.targets import check_labels, check_weights
from .._system.progress import progress_bar
from .._system.threads import thread_count
from .._types import Indices, MatrixLike
from . import parameters as check
from .base import BaseMCL, Pair
from .paths import fit_points
from .saving import Saveable
from .scoring import Scorers, results_table

_RULES = {
    "n_jobs": check.NONE | check.Rule("a non-zero integer", lambda v: isinstance(v, numbers.Integral) and v != 0),
    "refit": check.FLAG | check.instance("a scorer's name", str) | check.Rule("a callable", callable),
    "verbose": check.COMMON_RULES["verbose"],
}


@dataclass
class _Walk:
    """Candidates that differ only in C and temperature."""

    fixed: dict[str, Any]
    template: Any
    candidates: list[int] = field(default_factory=list)
    points: list[Pair] = field(default_factory=list)


def _final(estimator: Any) -> tuple[BaseMCL, str]:
    """The MCL estimator at the end, and the prefix of its parameters."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    if not isinstance(estimator, BaseMCL):
        kind = type(estimator).__name__
        raise ValueError(f"PathSearchCV needs a LinearMCL, a KernelMCL or a Pipeline that ends in one, not {kind}.")
    return estimator, prefix


def _ending_in(estimator: Any, model: BaseMCL) -> Any:
    """The same fitted transformers in front of another model."""
    if not isinstance(estimator, Pipeline):
        return model
    twin = copy.copy(estimator)
    twin.steps = [*estimator.steps[:-1], (estimator.steps[-1][0], _ending_in(estimator.steps[-1][1], model))]
    return twin


def _fit_front(estimator: Any, X: MatrixLike, y: Any, parameters: Mapping[str, Any]) -> MatrixLike:
    """Fits a pipeline's transformers in place, and returns what they give the last step."""
    while isinstance(estimator, Pipeline):
        last = estimator.steps[-1][0] + "__"
        if len(estimator.steps) > 1:
            front = estimator[:-1]
            X = front.fit_transform(X, y, **{k: v for k, v in parameters.items() if not k.startswith(last)})
            estimator.steps[:-1] = front.steps
        parameters = {k.removeprefix(last): v for k, v in parameters.items() if k.startswith(last)}
        estimator = estimator.steps[-1][1]
    return X


def _rows(values: Any, rows: Indices, count: int) -> Any:
    """The rows of a per-row argument, or any other as it is."""
    per_row = np.ndim(values) > 0 and np.shape(values)[0] == count
    return _safe_indexing(values, rows) if per_row else values


def _run(
    walk: _Walk, X: MatrixLike, y: Any, fold: tuple[Indices, Indices], parameters: dict[str, Any],
    scorers: Scorers, threads: int,
) -> list[dict[str, float]]:  # fmt: skip
    """The scores and times of one walk on one fold."""
    started, estimator = time.perf_counter(), clone(walk.template)
    model, prefix = _final(estimator)
    model.set_params(n_threads=model.n_threads or threads, verbose=0)
    (X_train, X_test), (y_train, y_test) = ([_safe_indexing(data, rows) for rows in fold] for data in (X, y))
    if get_tags(estimator).input_tags.pairwise:
        X_train, X_test = (_safe_indexing(part, fold[0], axis=1) for part in (X_train, X_test))
    train, test = ({k: _rows(v, rows, len(y)) for k, v in parameters.items()} for rows in fold)
    weights = train.pop(prefix + "sample_weight", train.get("sample_weight"))
    train.pop("sample_weight", None)
    features = _fit_front(estimator, X_train, y_train, train)

    def measure(fitted: BaseMCL) -> dict[str, float]:
        began = time.perf_counter()
        candidate = _ending_in(estimator, fitted._with_classes(scorers.classes))
        scores = scorers.score(candidate, X_test, y_test, test.get("sample_weight"))
        times = {"fit_time": fitted.report_.seconds, "score_time": time.perf_counter() - began}
        return {**times, **{f"test_{name}": score for name, score in scores.items()}}

    results = fit_points(model, features, y_train, weights, walk.points, measure)
    shared = time.perf_counter() - started - sum(result["fit_time"] + result["score_time"] for result in results)
    return [{**result, "fit_time": result["fit_time"] + max(shared, 0) / len(results)} for result in results]


class PathSearchCV(Saveable, GridSearchCV):
    """`GridSearchCV` for MCL estimators, warm-started along C and temperature within each fold.

    It has `GridSearchCV`'s attributes and methods. A fit or a scorer that fails raises its error.

    Parameters
    ----------
    estimator : LinearMCL, KernelMCL or a Pipeline that ends in one
        A pipeline's transformers are fitted once for each fold and setting of the other parameters.
    param_grid : dict or list of dicts
        `C` and `temperature` are walked as paths; any other parameter is looped over.
    scoring : str, callable, list, dict or None, default="neg_log_loss"
        Scorers that need probabilities cannot score temperature 0.
    cv : int, splitter or iterable, optional
        By default, five stratified folds.
    n_jobs : int, optional
        Paths run at once. They share the cores, unless the estimator sets `n_threads`.
    refit : bool, str or callable, default=True
    verbose : int, default=0
        1 shows a progress bar.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from closs import LinearMCL, PathSearchCV
    >>> search = PathSearchCV(LinearMCL(), {"C": [0.01, 0.1, 10]}).fit(*load_iris(return_X_y=True))
    >>> search.best_params_
    {'C': 10}
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = "neg_log_loss",
        cv: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.refit = refit
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any = None, *, groups: Any = None, **params: Any) -> Self:
        """Run the search, and refit the best candidate on all rows.

        `groups` goes to the splitter. `sample_weight` weighs the rows both in the MCL estimator and in the scorers.
        A pipeline's steps take ``step__parameter`` arguments, as in `GridSearchCV`.
        """
        check.check_parameters("PathSearchCV", vars(self), _RULES)
        params = {name: value for name, value in params.items() if value is not None}
        unknown = set(params) - {"sample_weight"}
        if unknown and not isinstance(self.estimator, Pipeline):
            raise TypeError(f"PathSearchCV.fit got unexpected arguments {sorted(unknown)}.")
        candidates = list(ParameterGrid(self.param_grid))
        walks = self._walks(candidates)
        labels = check_labels(y, "PathSearchCV")
        X, labels, groups = indexable(X, labels, groups)
        if "sample_weight" in params:
            params["sample_weight"] = check_weights(params["sample_weight"], len(labels))
        scorers = Scorers(self.estimator, self.scoring, np.unique(labels))
        if any(temperature == 0 for walk in walks for _, temperature in walk.points):
            scorers.refuse_probabilities()
        if scorers.named and self.refit and not callable(self.refit) and self.refit not in scorers.named:
            raise ValueError(
                f"With several scorers, refit must name one of {list(scorers.named)}, or be False or a callable."
            )
        folds = list(check_cv(self.cv, labels, classifier=True).split(X, labels, groups))
        if not folds or not candidates:
            raise ValueError("There is nothing to fit: the splitter or the grid is empty.")

        outcomes: list[list[dict[str, float]]] = [[] for _ in candidates]
        for walk, results in self._outcomes(walks, folds, X, labels, params, scorers):
            for index, result in zip(walk.candidates, results, strict=True):
                outcomes[index].append(result)
        table = results_table(candidates, outcomes)
        multimetric = "test_score" not in outcomes[0][0]
        learned: dict[str, Any] = {
            "cv_results_": table,
            "n_splits_": len(folds),
            "scorer_": scorers.public,
            "multimetric_": multimetric,
        }
        learned |= {"_scoring": self.scoring, **self._best(table, multimetric)}
        if self.refit:
            learned |= self._refitted(learned["best_params_"], X, y, params)
        self.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")} | learned
        return self

    def __getstate__(self) -> dict[str, Any]:
        # scikit-learn's scorer objects load only in the version that made them, so they are made again from names.
        return {name: value for name, value in super().__getstate__().items() if name != "scorer_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_scoring" in state:
            self.scorer_ = Scorers(self.estimator, state["_scoring"], np.empty(0)).public

    def _configured(self, parameters: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(parameters, safe=False))

    def _walks(self, candidates: list[dict[str, Any]]) -> list[_Walk]:
        walks: list[_Walk] = []
        prefix = _final(self.estimator)[1]
        for index, candidate in enumerate(candidates):
            fixed = {k: v for k, v in candidate.items() if k not in (prefix + "C", prefix + "temperature")}
            identity = {name: id(value) for name, value in fixed.items()}
            walk = next((w for w in walks if {k: id(v) for k, v in w.fixed.items()} == identity), None)
            if walk is None:
                walks.append(walk := _Walk(fixed, self._configured(fixed)))
            model = _final(walk.template)[0]
            walk.candidates.append(index)
            walk.points.append(
                (candidate.get(prefix + "C", model.C), candidate.get(prefix + "temperature", model.temperature))
            )
        for walk in walks:
            _final(walk.template)[0]._check_parameters(walk.points)
        return walks

    def _outcomes(
        self, walks: list[_Walk], folds: list[Any], X: MatrixLike, y: Any, params: dict[str, Any], scorers: Scorers
    ) -> Iterator[tuple[_Walk, list[dict[str, float]]]]:
        tasks = [(walk, fold) for walk in walks for fold in folds]
        jobs = min(effective_n_jobs(self.n_jobs), len(tasks))
        threads = max(thread_count(None) // jobs, 1)
        results = Parallel(jobs, return_as="generator")(
            delayed(_run)(walk, X, y, fold, params, scorers, threads) for walk, fold in tasks
        )
        with progress_bar(self.verbose, "PathSearchCV", " fits", sum(len(walk.points) for walk, _ in tasks)) as bar:
            for (walk, _), result in zip(tasks, results, strict=True):
                bar.update(len(result))
                yield walk, result

    def _best(self, table: dict[str, Any], multimetric: bool) -> dict[str, Any]:
        if callable(self.refit):
            index = self.refit(table)
            if not isinstance(index, numbers.Integral) or not 0 <= int(index) < len(table["params"]):
                raise ValueError(f"refit must return the index of a candidate. Got {index!r}.")
            return {"best_index_": index, "best_params_": table["params"][index]}
        if multimetric and not self.refit:
            return {}
        name = self.refit if multimetric else "score"
        if f"rank_test_{name}" not in table:
            raise ValueError(f"With several scores, refit must name one, or be False or a callable. Got {name!r}.")
        index = table[f"rank_test_{name}"].argmin()
        score = table[f"mean_test_{name}"][index]
        if math.isnan(score):
            warnings.warn("Every candidate has a fold whose score is NaN, so the first was taken.", stacklevel=3)
        return {"best_index_": index, "best_params_": table["params"][index], "best_score_": score}

    def _refitted(self, parameters: dict[str, Any], X: MatrixLike, y: Any, params: dict[str, Any]) -> dict[str, Any]:
        started, best = time.perf_counter(), self._configured(parameters)
        prefix = _final(best)[1]
        best.fit(X, y, **{prefix + name if name == "sample_weight" else name: value for name, value in params.items()})
        names = {"feature_names_in_": best.feature_names_in_} if hasattr(best, "feature_names_in_") else {}
        return {"best_estimator_": best, "refit_time_": time.perf_counter() - started, **names}


PathSearchCV.__module__ = "closs"
