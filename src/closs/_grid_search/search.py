"""Grid search that walks C and the temperature as paths within each fold."""

import numbers
import time
import warnings
from collections import Counter
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed

from .._estimators import parameters as check
from .._estimators.base import BaseMCL
from .._estimators.saving import Saveable
from .._inputs.matrices import check_sparse
from .._inputs.targets import check_labels, check_weights
from .._search.folds import cache_share, thread_share
from .._search.pipelines import Arguments, last_step, routing_enabled
from .._search.scoring import Scorers, results_table
from .._system.progress import progress_bar
from .._system.threads import thread_count
from .._types import Indices, MatrixLike
from .callbacks import Task, with_callbacks
from .walks import Evaluation, Outcome, Walk, can_read_in_place, configured, fit_metadata, group_into_walks

_RULES = {
    "n_jobs": check.N_JOBS,
    "refit": check.FLAG | check.instance("a scorer's name", str) | check.Rule("a callable", callable),
    "verbose": check.COMMON_RULES["verbose"],
    "pre_dispatch": check.whole(1) | check.instance("an expression such as '2*n_jobs'", str),
    "error_score": check.one_of(["raise"]) | check.instance("a number", numbers.Real),
    "return_train_score": check.FLAG,
}
# Whether a fit sets these depends on its parameters and its rows, so an earlier fit's must not stay.
_OPTIONAL_ATTRIBUTES = (
    "best_estimator_", "best_index_", "best_params_", "best_score_", "feature_names_in_", "refit_time_"
)  # fmt: skip


class PathSearchCV(Saveable, GridSearchCV):
    """`GridSearchCV` for MCL estimators, warm-started along C and temperature within each fold.

    It has `GridSearchCV`'s parameters, attributes and methods, its metadata routing and its callbacks. The defaults of
    `scoring` and `error_score` differ.

    Parameters
    ----------
    estimator : LinearMCL, KernelMCL or a Pipeline that ends in one
        A pipeline's transformers are fitted once for each fold and setting of the other parameters. The grid may
        supply the last step, and may try other classifiers there too.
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
    pre_dispatch : int or str, default="2*n_jobs"
    error_score : "raise" or float, default="raise"
        The score to give, with a warning, where a fit or a scorer fails.
    return_train_score : bool, default=False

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
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = "raise",
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.refit = refit
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score

    @with_callbacks
    def fit(self, X: MatrixLike, y: Any = None, **params: Any) -> Self:
        """Run the search, and refit the best candidate on all rows.

        With metadata routing on, `params` go to whatever requests them. With it off, `groups` goes to the splitter,
        ``step__parameter`` to a pipeline's step, and `sample_weight` to both the last step and the scorers.
        """
        check.check_parameters("PathSearchCV", vars(self), _RULES)
        candidates = list(ParameterGrid(self.param_grid))
        walks = group_into_walks(self.estimator, candidates)
        scorers = Scorers(self.estimator, self.scoring, self.error_score)
        self._check_walks(walks, scorers)
        if scorers.several:
            self._check_refit_names(list(scorers.scorers))
        check_sparse(X)
        labels = check_labels(y, "PathSearchCV")
        X, y = indexable(X, y if hasattr(y, "iloc") else labels)  # a step may use the index of a Series

        params = {name: value for name, value in params.items() if value is not None}
        if params and routing_enabled():
            routed = process_routing(self, "fit", **params)
            split_params, refit_params = routed["splitter"]["split"], routed["estimator"]["fit"]
        else:
            routed, refit_params = {}, params
            split_params = {"groups": params.pop("groups")} if "groups" in params else {}
            if "sample_weight" in params:
                params["sample_weight"] = check_weights(params["sample_weight"], len(labels))
        folds = list(check_cv(self.cv, y, classifier=is_classifier(self.estimator)).split(X, y, **split_params))
        if not folds:
            raise ValueError("There is nothing to fit: the splitter gave no folds.")

        data, root = Arguments(X, y, params), Task.root(self, 1 + bool(self.refit), routed)
        with root.running(data):
            jobs = min(effective_n_jobs(self.n_jobs), len(walks) * len(folds))
            threads = thread_share(thread_count(None), jobs)
            cache_size = cache_share(None, jobs) if jobs > 1 else None
            evaluation = Evaluation(
                data, np.unique(labels), scorers, self.return_train_score, threads, cache_size, can_read_in_place(X)
            )
            outcomes = self._outcomes(evaluation, walks, folds, jobs, root)
            learned = self._results(candidates, outcomes, scorers)
            if self.refit:
                learned |= self._refitted(learned["best_params_"], data, refit_params, root)
            for name in _OPTIONAL_ATTRIBUTES:
                self.__dict__.pop(name, None)
            self.__dict__.update(learned)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # scikit-learn's scorer objects load only in the version that made them, so they are made again from names.
        return {name: value for name, value in super().__getstate__().items() if name != "scorer_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_scoring" in state:
            self.scorer_ = Scorers(self.estimator, state["_scoring"]).public

    def _check_walks(self, walks: list[Walk], scorers: Scorers) -> None:
        """Raises, before any fit, the errors that some fit or scorer would raise later."""
        models = [last_step(walk.estimator)[0] for walk in walks]
        if not models:
            raise ValueError("There is nothing to fit: the grid is empty.")
        if not any(isinstance(model, BaseMCL) for model in models):
            kind = type(models[0]).__name__
            raise ValueError(f"PathSearchCV needs a LinearMCL, a KernelMCL or a Pipeline that ends in one, not {kind}.")
        for model, walk in zip(models, walks, strict=True):
            if walk.points and self.error_score == "raise":
                model._check_points(walk.points)
                if any(temperature == 0 for _, temperature in walk.points):
                    scorers.refuse_probabilities()

    def _check_refit_names(self, names: list[str]) -> None:
        if self.refit and not callable(self.refit) and self.refit not in names:
            raise ValueError(
                f"With several scores, refit must name one of {names}, or be False or a callable. Got {self.refit!r}."
            )

    def _outcomes(
        self, evaluation: Evaluation, walks: list[Walk], folds: list[tuple[Indices, Indices]], jobs: int, root: Task
    ) -> list[list[Outcome]]:
        """Runs every walk on every fold. The result is indexed by candidate, and then by fold."""
        outcomes: list[list[Outcome]] = [[] for walk in walks for _ in walk.candidates]
        count = len(outcomes) * len(folds)
        search = root.subtask("search", max_subtasks=count, sequential_subtasks=False)
        tasks = [search.subtask("candidate-split-evaluation", task_id=index) for index in range(count)]
        runs = [(walk, split) for walk in walks for split in range(len(folds))]
        with search.running(), progress_bar(self.verbose, "PathSearchCV", " fits", count) as bar:
            streams = get_active_backend()[0].supports_return_generator  # the multiprocessing backend does not
            results = Parallel(jobs, return_as="generator" if streams else "list", pre_dispatch=self.pre_dispatch)(
                delayed(evaluation.run)(walk, folds[split], [tasks[i * len(folds) + split] for i in walk.candidates])
                for walk, split in runs
            )
            for (walk, _), result in zip(runs, results, strict=True):
                bar.update(len(result))
                for index, outcome in zip(walk.candidates, result, strict=True):
                    outcomes[index].append(outcome)
        return outcomes

    def _results(
        self, candidates: list[dict[str, Any]], outcomes: list[list[Outcome]], scorers: Scorers
    ) -> dict[str, Any]:
        """The fitted attributes but those of the refit."""
        _report_failed_fits([outcome for folds in outcomes for outcome in folds])
        measures = [[outcome.measures for outcome in folds] for folds in outcomes]
        returned = [key[5:] for folds in measures for fold in folds for key in fold if key.startswith("test_")]
        names = list(scorers.scorers if scorers.several or not returned else dict.fromkeys(returned))
        parts = ["test", "train"] if self.return_train_score else ["test"]
        failed: dict[str, Any] = {f"{part}_{name}": self.error_score for name in names for part in parts}
        table = results_table(candidates, [[failed | fold for fold in folds] for folds in measures])
        multimetric = scorers.several or names != ["score"]
        learned = {"cv_results_": table, "n_splits_": len(outcomes[0]), "multimetric_": multimetric}
        learned |= {"scorer_": scorers.public, "_scoring": self.scoring}
        if multimetric:
            self._check_refit_names(names)
        if callable(self.refit):
            index = self.refit(table)
            if not isinstance(index, numbers.Integral) or not 0 <= int(index) < len(candidates):
                raise ValueError(f"refit must return the index of a candidate. Got {index!r}.")
        elif self.refit or not multimetric:
            name = self.refit if multimetric else "score"
            index = table[f"rank_test_{name}"].argmin()
            learned["best_score_"] = table[f"mean_test_{name}"][index]
        else:
            return learned
        return learned | {"best_index_": index, "best_params_": candidates[index]}

    def _refitted(
        self, parameters: dict[str, Any], data: Arguments, metadata: dict[str, Any], root: Task
    ) -> dict[str, Any]:
        best, task = configured(self.estimator, parameters), root.subtask("refit-with-best-params")
        with task.running(data), task.passed_to(best):
            started = time.perf_counter()
            best.fit(data.X, data.y, **fit_metadata(best, metadata))
            seconds = time.perf_counter() - started
        names = {"feature_names_in_": best.feature_names_in_} if hasattr(best, "feature_names_in_") else {}
        return {"best_estimator_": best, "refit_time_": seconds, **names}


def _report_failed_fits(outcomes: list[Outcome]) -> None:
    errors = Counter(outcome.fit_error for outcome in outcomes if outcome.fit_error)
    details = "\n".join(f"{count} failed with:\n{error}" for error, count in errors.items())
    if errors.total() == len(outcomes):
        raise ValueError(f"All the {len(outcomes)} fits failed.\n{details}")
    if errors:
        message = f"{errors.total()} fits failed out of a total of {len(outcomes)}, and got error_score.\n{details}"
        warnings.warn(message, FitFailedWarning, stacklevel=5)


PathSearchCV.__module__ = "closs"
