"""The C-loss as an objective for XGBoost and LightGBM.

With ``train``, set ``num_class`` and use labels 0 to ``num_class - 1``; the scikit-learn classes see to that. The
boosters' raw scores are margin vectors up to a shift, so their largest is the prediction, and
`closs.losses.probabilities` turns them into probabilities. The boosters' own softmax is right only at margin 0 and
temperature 1. A single score s, for two classes, stands for the margin vector (-s/2, s/2).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._estimators import parameters as check
from ._inputs.targets import check_class_indices
from ._system.threads import thread_count
from ._types import Floats

__all__ = ["lightgbm_objective", "xgboost_objective"]

_MIN_HESSIAN = 1e-16  # both libraries divide by sums of it


@dataclass(frozen=True)
class _Objective:
    """A class rather than a closure, so that parameters which hold it can be pickled."""

    temperature: float
    margin: float
    library: str

    def __post_init__(self) -> None:
        rules = {"temperature": check.POSITIVE, "margin": check.NON_NEGATIVE}
        check.check_parameters(f"{self.library}_objective", vars(self), rules)

    def __call__(self, scores: Floats, data: Any, sample_weight: Any = None) -> tuple[Floats, Floats]:
        """`train` passes the scores and its data set. The scikit-learn classes pass labels, scores and weights, and
        they read this signature: LightGBM counts the parameters, and XGBoost looks for the name of the third."""
        if hasattr(data, "get_label"):
            return self._derivatives(scores, data.get_label(), data.get_weight())
        return self._derivatives(data, scores, sample_weight)

    def _derivatives(self, scores: Floats, labels: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
        scores = np.asarray(scores, dtype=np.float64)
        binary = scores.ndim == 1 and np.isin(labels, (0, 1)).all()
        if binary:
            scores = scores[:, None] * [-0.5, 0.5]
        if scores.ndim != 2 or scores.shape[1] < 2:
            raise ValueError(
                f"The C-loss needs a score for each class: set num_class. Got scores of shape {scores.shape}."
            )
        n, m = scores.shape
        indices, team = check_class_indices(labels, n, m), _core.Team(thread_count(None))
        gradient, diagonal = (
            _core.loss_formula(team, formula, "crammer_singer", scores, indices, self.temperature, self.margin)
            for formula in ("gradient", "hessian_diagonal")
        )
        # A diagonal understates the Hessian, since the classes move against each other. Each library's own softmax
        # objective makes up for that with the factor below, so its learning rates keep their meaning.
        factor = 1 if binary else 2 if self.library == "xgboost" else m / (m - 1)
        if weights is not None and len(weights):  # neither library applies them to a custom objective
            gradient, diagonal = (values * np.asarray(weights)[:, None] for values in (gradient, diagonal))
        hessian = np.maximum(diagonal * (factor / self.temperature), _MIN_HESSIAN)
        return (gradient[:, 1], hessian[:, 1]) if binary else (gradient, hessian)


def xgboost_objective(temperature: float = 1.0, margin: float = 1.0) -> Callable[..., tuple[Floats, Floats]]:
    """For ``xgboost.train(obj=...)`` or ``XGBClassifier(objective=...)``, from XGBoost 2.1 on."""
    return _Objective(temperature, margin, "xgboost")


def lightgbm_objective(temperature: float = 1.0, margin: float = 1.0) -> Callable[..., tuple[Floats, Floats]]:
    """For ``lightgbm.train({"objective": ...})`` or ``LGBMClassifier(objective=...)``, from LightGBM 4 on."""
    return _Objective(temperature, margin, "lightgbm")
