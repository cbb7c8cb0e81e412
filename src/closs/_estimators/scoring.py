"""Scoring of a search's candidates, and the table of its results."""

import copy
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import check_scoring, log_loss

from .._types import Floats, MatrixLike

_PROBABILITIES = {"predict_proba", "predict_log_proba"}


def _log_loss(y: Any, P: Floats, *, labels: Any, sample_weight: Any = None) -> float:
    """scikit-learn's `log_loss`, for input already checked. Its own checks take as long as a warm fit."""
    own, least = np.searchsorted(labels, y), np.finfo(P.dtype).eps
    shares = np.where(own == 1, P, 1 - P) if P.ndim == 1 else P[np.arange(len(P)), own]
    return float(-np.average(np.log(np.clip(shares, least, 1 - least)), weights=sample_weight))


class Scorers:
    """One scorer or several, which judge every fold against all classes, even a fold that lacks some."""

    def __init__(self, estimator: Any, scoring: Any, classes: np.ndarray[Any, Any]) -> None:
        self.classes = classes
        if isinstance(scoring, list | tuple | set):
            if not all(isinstance(name, str) for name in scoring):
                raise ValueError("A list of scorers must hold names; give callables in a dict.")
            scoring = {name: name for name in scoring}
        several = isinstance(scoring, Mapping)
        self.named = {name: check_scoring(estimator, one) for name, one in scoring.items()} if several else {}
        self.public = self.named or check_scoring(estimator, scoring)
        self.scorers = {name: self._told_classes(one) for name, one in (self.named or {"score": self.public}).items()}

    @staticmethod
    def _methods(scorer: Any) -> set[str]:
        """The methods that a scorer made by `make_scorer` can use; empty for any other callable."""
        methods = getattr(scorer, "_response_method", ())
        return {methods} if isinstance(methods, str) else set(methods)

    def _told_classes(self, scorer: Any) -> Any:
        """Metrics of probabilities or scores would infer their columns' classes from the fold's own labels."""
        if not self._methods(scorer) - {"predict"} or "labels" not in inspect.signature(scorer._score_func).parameters:
            return scorer
        scorer = copy.copy(scorer)
        if scorer._score_func is log_loss and not scorer._kwargs and self._methods(scorer) == {"predict_proba"}:
            scorer._score_func = _log_loss
        scorer._kwargs = {"labels": self.classes, **scorer._kwargs}
        return scorer

    def refuse_probabilities(self) -> None:
        if any(self._methods(scorer) and self._methods(scorer) <= _PROBABILITIES for scorer in self.scorers.values()):
            raise ValueError(
                "The scorer needs probabilities, but the search includes temperature=0, where a model has none. "
                "Use temperatures > 0, or a scorer such as 'accuracy'."
            )

    @staticmethod
    def _takes_weights(scorer: Any) -> bool:
        parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
        return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)

    def score(self, estimator: Any, X: MatrixLike, y: Any, weights: Any) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, scorer in self.scorers.items():
            weighted = weights is not None and self._takes_weights(scorer)
            if weights is not None and not weighted:
                warnings.warn(
                    f"The scorer {scorer!r} takes no sample_weight, so its scores are unweighted.", stacklevel=2
                )
            score = scorer(estimator, X, y, **({"sample_weight": weights} if weighted else {}))
            scores |= score if isinstance(score, dict) else {name: float(score)}
        return scores


def _parameter_column(candidates: list[dict[str, Any]], name: str) -> Any:
    """Masked where a candidate lacks the parameter; numeric if all its values are."""
    values = {index: candidate[name] for index, candidate in enumerate(candidates) if name in candidate}
    numeric = all(isinstance(value, int | float | np.number) for value in values.values())
    column = np.ma.masked_all(len(candidates), np.array(list(values.values())).dtype if numeric else object)
    for index, value in values.items():
        column[index] = value
    return column


def results_table(candidates: list[dict[str, Any]], outcomes: list[list[dict[str, float]]]) -> dict[str, Any]:
    """`cv_results_`, from each candidate's measures on each fold."""
    table: dict[str, Any] = {"params": candidates}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        table[f"param_{name}"] = _parameter_column(candidates, name)
    for measure in outcomes[0][0]:
        values = np.array([[fold[measure] for fold in folds] for folds in outcomes])
        table[f"mean_{measure}"], table[f"std_{measure}"] = values.mean(axis=1), values.std(axis=1)
        if measure.startswith("test_"):
            table |= {f"split{fold}_{measure}": column for fold, column in enumerate(values.T)}
            losses = np.nan_to_num(-values.mean(axis=1), nan=np.inf, posinf=np.inf)
            table[f"rank_{measure}"] = rankdata(losses, method="min").astype(np.int32)
    return table
