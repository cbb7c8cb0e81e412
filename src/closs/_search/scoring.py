"""Scoring of a search's candidates, and the table of its results."""

import numbers
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from .._types import Floats, MatrixLike
from .pipelines import Arguments, routing_enabled

Measures = dict[str, float]  # one candidate's times and scores on one fold, by their names in `cv_results_`

# How the names of scikit-learn's scorers of probabilities begin.
_NAMES_OF_PROBABILITY_SCORERS = ("neg_log_loss", "neg_brier", "roc_auc_ov", "d2_log_loss", "d2_brier")
_NO_PROBABILITIES = (
    "The scorer needs probabilities, but the search includes temperature=0, where a model has none. "
    "Use temperatures > 0, or a scorer such as 'accuracy'."
)


def _neg_log_loss(model: Any, X: MatrixLike, y: Any, sample_weight: Any = None) -> float:
    """scikit-learn's scorer of that name, without its input checks, which take as long as a warm-started fit."""
    P, y = model.predict_proba(X), np.ravel(y)
    own = np.arange(len(y)), np.minimum(np.searchsorted(model.classes_, y), P.shape[1] - 1)
    if (model.classes_[own[1]] != y).any():
        raise ValueError("y holds classes that the model was not fitted on.")
    least = np.finfo(P.dtype).eps
    return float(np.average(np.log(np.clip(P[own], least, 1 - least)), weights=sample_weight))


def _accuracy(model: Any, X: MatrixLike, y: Any, sample_weight: Any = None) -> float:
    """scikit-learn's accuracy scorer, likewise without its input checks."""
    return float(np.average(model.predict(X) == np.ravel(y), weights=sample_weight))


_QUICK_SCORERS = {"neg_log_loss": _neg_log_loss, "accuracy": _accuracy}


class Scorers:
    """One scorer or several, which judge every fold against all classes, even a fold that lacks some."""

    def __init__(self, estimator: Any, scoring: Any, error_score: Any = "raise") -> None:
        self.several = isinstance(scoring, list | tuple | set | Mapping)
        if self.several:
            check_scoring(estimator, scoring)
            self.given = dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in scoring}
        else:
            self.given = {"score": scoring}
        self.scorers = {name: check_scoring(estimator, one) for name, one in self.given.items()}
        self.error_score = error_score

    @property
    def public(self) -> Any:
        """The value of `GridSearchCV.scorer_`."""
        return self.scorers if self.several else self.scorers["score"]

    @property
    def only_predict(self) -> bool:
        """Whether all are scikit-learn's named scorers, which do nothing with the model and X but predict."""
        return all(isinstance(one, str) for one in self.given.values())

    def refuse_probabilities(self) -> None:
        if any(isinstance(one, str) and one.startswith(_NAMES_OF_PROBABILITY_SCORERS) for one in self.given.values()):
            raise ValueError(_NO_PROBABILITIES)

    def quickest(self, name: str) -> Any:
        """The scorer, or a quicker function with the same results."""
        given, scorer = self.given[name], self.scorers[name]
        return _QUICK_SCORERS.get(given, scorer) if isinstance(given, str) else scorer

    def score(self, name: str, model: Any, rows: Arguments) -> dict[str, float]:
        """One scorer's result, by name. A lone callable may return several."""
        scorer, metadata = self.scorers[name], rows.metadata
        if metadata and routing_enabled():
            mapping = MethodMapping().add(caller="score", callee="score")
            router = MetadataRouter(owner="PathSearchCV").add(scorer=scorer, method_mapping=mapping)
            metadata = router.route_params(caller="score", params=metadata)["scorer"]["score"]
        result = call_scorer(self.quickest(name), model, rows.X, rows.y, metadata)
        scores = result if isinstance(result, dict) and not self.several else {name: result}
        for score in scores.values():
            if not isinstance(score.item() if np.size(score) == 1 and hasattr(score, "item") else score, numbers.Real):
                raise ValueError(f"scoring must return a number, got {score!r} from {scorer!r}.")
        return {key: np.asarray(score, float).item() for key, score in scores.items()}

    def failed(self, error: Exception) -> None:
        """Raises a scorer's error, or warns of it, as `error_score` says."""
        if self.error_score != "raise":
            details = "".join(traceback.format_exception(error))
            warnings.warn(f"Scoring failed, so the score is set to {self.error_score}:\n{details}", stacklevel=2)
        elif isinstance(error, AttributeError) and "_proba" in str(error):
            raise ValueError(_NO_PROBABILITIES) from error
        else:
            raise error


def takes_weights(scorer: Any) -> bool:
    """Whether to pass sample weights. It is False only if metadata routing is on, and the scorer declines them."""
    request = getattr(get_routing_for_object(scorer), "score", None) if routing_enabled() else None
    return request is None or request.requests.get("sample_weight") is not False


def call_scorer(scorer: Any, model: Any, X: MatrixLike, y: Any, metadata: dict[str, Any]) -> Any:
    """Calls a scorer. Which arguments its metric takes is not public, so it is called again if it refuses these."""
    try:
        return scorer(model, X, y, **metadata)
    except TypeError as error:
        if "sample_weight" not in metadata or "sample_weight" not in str(error):
            raise
        warnings.warn(f"The scorer {scorer!r} takes no sample_weight, so its scores are unweighted.", stacklevel=2)
        return call_scorer(scorer, model, X, y, {})
    except ValueError as error:
        # A metric of probabilities infers its columns' classes from y, unless it is given `labels`.
        if len(np.unique(y)) >= len(model.classes_):
            raise
        try:
            with config_context(enable_metadata_routing=True):  # or a scorer passes no keyword on to its metric
                return scorer(model, X, y, labels=model.classes_, **metadata)
        except TypeError:
            raise error from None


def _parameter_column(candidates: list[dict[str, Any]], name: str) -> Any:
    """A `param_` column of `cv_results_`. It is masked where a candidate lacks the parameter."""
    values = {index: candidate[name] for index, candidate in enumerate(candidates) if name in candidate}
    numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values.values())
    column = np.ma.masked_all(len(candidates), np.array(list(values.values())).dtype if numeric else object)
    for index, value in values.items():
        column[index] = value
    return column


def one_scorer(estimator: Any, scoring: Any) -> Callable[[Any, MatrixLike, Any, Floats], float]:
    """A function of a fitted model, X, y and the weights, which it passes on if the scorer takes them."""
    scorers = Scorers(estimator, scoring)
    scorer, may_weigh = scorers.quickest("score"), takes_weights(scorers.public)

    def score(model: Any, X: MatrixLike, y: Any, weights: Floats) -> float:
        metadata = {"sample_weight": weights} if may_weigh and (weights != 1).any() else {}
        result = call_scorer(scorer, model, X, y, metadata)
        if isinstance(result, dict):
            raise ValueError(f"scoring must return one number. For several, use PathSearchCV. Got {result!r}.")
        return float(result)

    return score


def results_table(candidates: list[dict[str, Any]], outcomes: list[list[Measures]]) -> dict[str, Any]:
    """`cv_results_`, from each candidate's measures on each fold."""
    table: dict[str, Any] = {}
    columns = {name: np.array([[fold[name] for fold in folds] for folds in outcomes], float) for name in outcomes[0][0]}
    for name in ("fit_time", "score_time"):
        values = columns.pop(name)
        table[f"mean_{name}"], table[f"std_{name}"] = values.mean(axis=1), values.std(axis=1)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        table[f"param_{name}"] = _parameter_column(candidates, name)
    table["params"] = candidates
    for name, values in columns.items():
        table |= {f"split{fold}_{name}": column for fold, column in enumerate(values.T)}
        with np.errstate(invalid="ignore"):  # error_score may be infinite
            means, table[f"std_{name}"] = values.mean(axis=1), values.std(axis=1)
        table[f"mean_{name}"] = means
        if not np.isfinite(means).all():
            warnings.warn(f"One or more of the {name.partition('_')[0]} scores are non-finite: {means}", stacklevel=3)
        if name.startswith("test_"):
            table[f"rank_{name}"] = rankdata(np.where(np.isnan(means), np.inf, -means), method="min").astype(np.int32)
    return table
