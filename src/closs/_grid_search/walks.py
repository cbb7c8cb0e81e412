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
from .._paths.path import Pair
from .._search.pipelines import Arguments, Front, fit_front_on_fold, last_step, routing_enabled
from .._search.scoring import Measures, Scorers
from .._types import Indices
from .callbacks import Task
from .paths import has_paths, score_points


@dataclass
class Walk:
    """Candidates that differ only in the C and temperature of their last step. Any other kind walks alone."""

    estimator: Any  # with the parameters that they share
    candidates: list[int] = field(default_factory=list)  # their places in the grid
    points: list[Pair] = field(default_factory=list)  # their (C, T); empty if the last step has no paths


@dataclass(frozen=True)
class Outcome:
    """Of one candidate on one fold. A score that could not be had is left out."""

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


@dataclass(frozen=True)
class Evaluation:
    """What is the same for every walk and fold of a search."""

    data: Arguments
    classes: np.ndarray[Any, Any]
    scorers: Scorers
    train_scores: bool
    threads: int  # for each walk
    cache_size: float | None  # MB for each walk of a kernel model; None if walks run one at a time

    def run(self, walk: Walk, fold: tuple[Indices, Indices], tasks: list[Task]) -> list[Outcome]:
        """An outcome for each of the walk's candidates, which share the time of the work that they share."""
        started = time.perf_counter()
        try:
            front, train, test = self._prepare(walk, fold)
        except Exception as error:
            with _running(tasks, None):
                outcomes = [self._failure(error)] * len(tasks)
        else:
            parts = {"test": test, "train": train} if self.train_scores else {"test": test}
            with _running(tasks, train):
                outcomes = self._fit(walk, front.fit_arguments, _Judge(front, parts, self.scorers))
        own = sum(outcome.measures["fit_time"] + outcome.measures["score_time"] for outcome in outcomes)
        share = max(time.perf_counter() - started - own, 0) / len(outcomes)
        return [
            replace(one, measures={**one.measures, "fit_time": one.measures["fit_time"] + share}) for one in outcomes
        ]

    def _prepare(self, walk: Walk, fold: tuple[Indices, Indices]) -> tuple[Front, Arguments, Arguments]:
        """The fitted transformers, and the scorers' arguments for the training rows and for the test rows."""
        X, y, metadata = self.data.X, self.data.y, self.data.metadata
        front, train, test = fit_front_on_fold(walk.estimator, X, y, fold, fit_metadata(walk.estimator, metadata))
        if not routing_enabled() and "sample_weight" in metadata:
            train = replace(train, metadata={"sample_weight": metadata["sample_weight"][fold[0]]})
            test = replace(test, metadata={"sample_weight": metadata["sample_weight"][fold[1]]})
        return front, train, test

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
                return score_points(model, rows.X, rows.y, points, judge, self.classes, **rows.metadata)
            except Exception as error:
                failure = self._failure(error)
            # One bad point must not cost the others their scores.
            return [failure] if len(points) <= 1 else [attempt([point])[0] for point in points]

        return attempt(walk.points)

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
