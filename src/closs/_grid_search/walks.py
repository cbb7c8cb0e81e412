"""A grid's candidates grouped into walks along C and temperature, and the scoring of one walk on one fold."""

import copy
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._estimators.base import BaseMCL
from .._estimators.kernel import BaseKernel
from .._estimators.linear import BaseLinear
from .._estimators.plain import PlainMCL
from .._inputs.targets import check_weights
from .._paths.path import Pair, cheapest_order
from .._search.folds import Fold
from .._search.pipelines import Arguments, Front, fit_front_on_fold, last_step, routing_enabled
from .._search.scoring import Measures, Scorers
from .._search.splits import Split
from .._system.threads import thread_team
from .._types import Indices, MatrixLike
from .callbacks import Task
from .paths import has_paths


@dataclass
class Walk:
    """Candidates that differ only in the C and temperature of their last step. Any other has a walk of its own."""

    estimator: Any  # with the parameters that they share
    candidates: list[int] = field(default_factory=list)  # their places in the grid
    points: list[Pair] = field(default_factory=list)  # their (C, T); empty if the last step has no paths


@dataclass(frozen=True)
class Outcome:
    """The result of one candidate on one fold. A score that could not be had is left out."""

    measures: Measures
    fit_error: str | None = None


def configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(parameters, safe=False))


def group_into_walks(estimator: Any, candidates: list[dict[str, Any]]) -> list[Walk]:
    prefix = last_step(estimator)[1]
    C, temperature = prefix + "C", prefix + "temperature"
    shared: dict[frozenset[tuple[str, int]], Walk] = {}
    alone = []
    for index, candidate in enumerate(candidates):
        fixed = {name: value for name, value in candidate.items() if name not in (C, temperature)}
        identity = frozenset((name, id(value)) for name, value in fixed.items())  # values need not be comparable
        walk = shared.get(identity) or Walk(configured(estimator, fixed))
        model, own_prefix = last_step(walk.estimator)
        if has_paths(model) and own_prefix == prefix:
            shared[identity] = walk
            walk.candidates.append(index)
            walk.points.append((candidate.get(C, model.C), candidate.get(temperature, model.temperature)))
        else:
            alone.append(Walk(configured(estimator, candidate), [index]))
    return [*shared.values(), *alone]


def fit_metadata(estimator: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """Without routing, a plain `sample_weight` is meant for a Pipeline's last step."""
    if routing_enabled() or "sample_weight" not in metadata:
        return metadata
    others = {name: value for name, value in metadata.items() if name != "sample_weight"}
    return {last_step(estimator)[1] + "sample_weight": metadata["sample_weight"], **others}


def can_read_in_place(X: MatrixLike) -> bool:
    """Whether folds can be views of X. It must be finite, or a held-out row could make a fit fail.

    Any other X would be converted whole for each fold, or is quicker to read once its training rows are copied.
    """
    if not (type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.flags.c_contiguous):
        return False
    with np.errstate(all="ignore"):
        return X.dtype in (np.float32, np.float64) and bool(np.isfinite(X.sum()))


@dataclass(frozen=True)
class Evaluation:
    """What is the same for every walk and fold of a search."""

    data: Arguments
    classes: np.ndarray[Any, Any]
    scorers: Scorers
    train_scores: bool
    threads: int  # for each walk
    cache_size: float | None  # MB for each walk of a kernel model; None if walks run one at a time
    readable_in_place: bool  # whether the folds can be views of X

    def run(self, walk: Walk, fold: tuple[Indices, Indices], tasks: list[Task]) -> list[Outcome]:
        """An outcome for each of the walk's candidates. The time of their common work is divided among them."""
        started = time.perf_counter()
        try:
            front, rows, train, test = self._prepare(walk, fold)
        except Exception as error:
            with _running(tasks, None):
                outcomes = [self._failure(error)] * len(tasks)
        else:
            parts = {"test": test, "train": train} if self.train_scores else {"test": test}
            with _running(tasks, train):
                outcomes = self._fit(walk, rows, _Judge(front, parts, self.scorers))
        own = sum(outcome.measures["fit_time"] + outcome.measures["score_time"] for outcome in outcomes)
        share = max(time.perf_counter() - started - own, 0) / len(outcomes)
        return [
            replace(one, measures={**one.measures, "fit_time": one.measures["fit_time"] + share}) for one in outcomes
        ]

    def _prepare(self, walk: Walk, fold: tuple[Indices, Indices]) -> tuple[Front, Arguments, Arguments, Arguments]:
        """The fitted transformers, the last step's arguments, and the scorers' for the training and the test rows."""
        X, y, metadata = self.data.X, self.data.y, self.data.metadata
        # A linear model with no steps before it reads X in place, so scikit-learn is given only row numbers to slice.
        # A kernel model does not, because its landmarks and `support_` must number the rows as under GridSearchCV.
        in_place = self.readable_in_place and bool(walk.points) and isinstance(walk.estimator, BaseLinear)
        sliced = np.arange(len(y)) if in_place else X
        front, train, test = fit_front_on_fold(walk.estimator, sliced, y, fold, fit_metadata(walk.estimator, metadata))
        if not routing_enabled() and "sample_weight" in metadata:
            train = replace(train, metadata={"sample_weight": metadata["sample_weight"][fold[0]]})
            test = replace(test, metadata={"sample_weight": metadata["sample_weight"][fold[1]]})
        if not in_place:
            return front, front.fit_arguments, train, test
        numbers, own = train.X, front.fit_arguments.metadata
        weights = np.bincount(numbers, check_weights(own.get("sample_weight"), len(numbers)), len(y))
        train_X = X[numbers] if self.train_scores else lambda: X[numbers]  # copied only if a callback asks for it
        rows = Arguments(X, y, own | {"sample_weight": weights})
        return front, rows, replace(train, X=train_X), replace(test, X=X[test.X])

    def _fit(self, walk: Walk, rows: Arguments, judge: Callable[[Any], Outcome]) -> list[Outcome]:
        model = clone(last_step(walk.estimator)[0])
        if isinstance(model, BaseMCL):
            model.n_threads, model.verbose = model.n_threads or self.threads, 0
        if isinstance(model, BaseKernel):
            model.cache_size = model.cache_size or self.cache_size

        def attempt(points: list[Pair]) -> list[Outcome]:
            try:
                if not points:
                    return [judge(model.fit(rows.X, rows.y, **rows.metadata))]
                return self._score_path(model, points, judge, rows.X, rows.y, **rows.metadata)
            except Exception as error:
                failure = self._failure(error)
            # One bad point must not cost the others their scores.
            return [failure] if len(points) <= 1 else [attempt([point])[0] for point in points]

        return attempt(walk.points)

    def _score_path(
        self,
        model: PlainMCL,
        points: list[Pair],
        judge: Callable[[Any], Outcome],
        X: MatrixLike,
        y: Any,
        sample_weight: Any = None,
    ) -> list[Outcome]:
        """Fits the points on one fold, each from the last. Only one model is held at a time."""
        started = time.perf_counter()
        model._check_points(points)
        X, targets, columns = model._check_data(X, y, sample_weight)
        order, outcomes = cheapest_order(points), {}
        with thread_team(model.n_threads) as team:
            fold = Fold(X, targets.among(self.classes), Split.for_training(targets), None, team)
            with model._explaining_non_finite(X):
                path = fold.open(model._settings())
            for point, fit in zip(order, model._walk(path, order, None, started), strict=True):
                outcomes[point] = judge(model._fitted_copy(point, columns | model._attributes(fit, fit.model())))
        return [outcomes[point] for point in points]

    def _failure(self, error: Exception) -> Outcome:
        if self.scorers.error_score == "raise":
            raise error
        return Outcome({"fit_time": 0.0, "score_time": 0.0}, "".join(traceback.format_exception(error)))


@contextmanager
def _running(tasks: list[Task], rows: Arguments | None) -> Iterator[None]:
    """To callbacks, the candidates of a walk begin together and end together."""
    with ExitStack() as stack:
        for task in tasks:
            stack.enter_context(task.running(rows))
        yield


class _Judge:
    """Scores the models of one fold, on its "test" rows and perhaps its "train" rows."""

    def __init__(self, front: Front, parts: dict[str, Arguments], scorers: Scorers) -> None:
        self.front, self.parts, self.scorers = front, parts, scorers
        self.transformed: dict[str, Arguments] = {}

    def __call__(self, model: Any) -> Outcome:
        started, measures = time.perf_counter(), {"fit_time": 0.0}
        if has_paths(model):
            measures["fit_time"] = model.report_.seconds
        for part in self.parts:
            for name in self.scorers.scorers:
                try:
                    scores = self.scorers.score(name, *self._scorer_arguments(model, part))
                except Exception as error:
                    self.scorers.failed(error)
                else:
                    measures |= {f"{part}_{key}": score for key, score in scores.items()}
            measures.setdefault("score_time", time.perf_counter() - started)
        return Outcome(measures)

    def _scorer_arguments(self, model: Any, part: str) -> tuple[Any, Arguments]:
        rows = self.parts[part]
        if not self.scorers.only_predict:  # it gets the whole Pipeline, and a copy of X, which a step may overwrite
            return self.front.ending_in(model), replace(rows, X=copy.deepcopy(rows.X))
        if part not in self.transformed:
            self.transformed[part] = replace(rows, X=self.front.transform(rows.X))
        return model, self.transformed[part]
