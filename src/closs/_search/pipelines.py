"""Running a Pipeline up to its last step, so that many models can be fitted behind one fit of its transformers.

scikit-learn does the slicing, the routing of metadata and the running of steps. It is given a stand-in for the last
step, and another for the scorer, which record what they are called with.
"""

import copy
from dataclasses import dataclass
from typing import Any, Self

from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from .._types import Indices, MatrixLike


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call to `fit` or to a scorer."""

    X: MatrixLike
    y: Any
    metadata: dict[str, Any]


def routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def last_step(estimator: Any) -> tuple[Any, str]:
    """The estimator at the end of any nested Pipelines, and the prefix of its parameters."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return estimator, prefix


def with_last_step(estimator: Any, model: Any) -> Any:
    """The same transformer objects in front of another model."""
    if not isinstance(estimator, Pipeline):
        return model
    pipeline, (name, last) = copy.copy(estimator), estimator.steps[-1]
    pipeline.steps = [*estimator.steps[:-1], (name, with_last_step(last, model))]
    return pipeline


class _RecordingStep(BaseEstimator):
    """Has `model`'s tags and metadata requests, and fits nothing. It "predicts" the features that reach it."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.model)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.model)

    def fit(self, X: MatrixLike, y: Any = None, **metadata: Any) -> Self:
        self.arguments_ = Arguments(X, y, metadata)
        return self

    def predict(self, X: MatrixLike) -> MatrixLike:
        return X


class Front:
    """A fitted Pipeline without its last step. For a bare estimator it does nothing."""

    def __init__(self, fitted: Any) -> None:
        self._fitted = fitted
        self.fit_arguments: Arguments = last_step(fitted)[0].arguments_  # what the last step was to be fitted on

    def transform(self, X: MatrixLike) -> MatrixLike:
        """The features that the last step would predict from. A step with `copy=False` cannot change X."""
        return self._fitted.predict(copy.deepcopy(X)) if isinstance(self._fitted, Pipeline) else X

    def ending_in(self, model: Any) -> Any:
        return with_last_step(self._fitted, model)


def _recording(estimator: Any) -> Any:
    return with_last_step(estimator, _RecordingStep(last_step(estimator)[0]))


def fit_front(estimator: Any, X: MatrixLike, y: Any, metadata: dict[str, Any]) -> Front:
    """Fits a clone of the estimator, but for its last step."""
    return Front(clone(_recording(estimator)).fit(X, y, **metadata))


class _RecordingScorer:
    """Requests all the metadata, so that under routing it is given each one's rows."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.calls: list[Arguments] = []

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=type(self).__name__)
        for name in self.names:
            request.score.add_request(param=name, alias=True)
        return request

    def __call__(self, estimator: Any, X: MatrixLike, y: Any, **metadata: Any) -> float:
        self.calls.append(Arguments(X, y, metadata))
        return 0.0


def fit_front_on_fold(
    estimator: Any, X: MatrixLike, y: Any, fold: tuple[Indices, Indices], metadata: dict[str, Any]
) -> tuple[Front, Arguments, Arguments]:
    """`fit_front` on a fold's training rows, and what a scorer would get for its training rows and its test rows."""
    scorer = _RecordingScorer(list(metadata))
    options = {"error_score": "raise", "return_estimator": True, "return_train_score": True}
    (fitted,) = cross_validate(_recording(estimator), X, y, cv=[fold], scoring=scorer, params=metadata, **options)[
        "estimator"
    ]
    test, train = scorer.calls
    return Front(fitted), train, test
