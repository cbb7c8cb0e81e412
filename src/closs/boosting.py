"""The C-loss as an objective for XGBoost and LightGBM.

Train with ``num_class`` set, and with labels 0 to ``num_class - 1``. The boosters' raw scores are margin vectors up to
a shift, so their largest is the prediction, and `closs.losses.probabilities` turns them into probabilities. The
boosters' own softmax is right only at margin 0 and temperature 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._estimators import parameters as check
from ._problems.targets import check_class_indices
from ._system.threads import thread_count
from ._types import Floats

__all__ = ["lightgbm_objective", "xgboost_objective"]

_LEAST_HESSIAN = 1e-16  # both libraries divide by sums of it


@dataclass(frozen=True)
class _Objective:
    """A class rather than a closure, so that parameters which hold it can be pickled."""

    temperature: float
    margin: float
    library: str

    def __post_init__(self) -> None:
        rules = {"temperature": check.POSITIVE, "margin": check.NON_NEGATIVE}
        check.check_parameters(f"{self.library}_objective", vars(self), rules)

    def __call__(self, scores: Floats, data: Any) -> tuple[Floats, Floats]:
        scores = np.asarray(scores, dtype=np.float64)
        if scores.ndim != 2 or scores.shape[1] < 2:
            raise ValueError(
                f"The C-loss needs a score for each class: set num_class. Got scores of shape {scores.shape}."
            )
        n, m = scores.shape
        labels, team = check_class_indices(data.get_label(), n, m), _core.Team(thread_count(None))
        gradient, diagonal = (
            _core.loss_formula(team, formula, "crammer_singer", scores, labels, self.temperature, self.margin)
            for formula in ("gradient", "hessian_diagonal")
        )
        # A diagonal understates the Hessian, since the classes move against each other. Each library's own softmax
        # objective makes up for that with the factor below, so its learning rates keep their meaning.
        factor = 2 if self.library == "xgboost" else m / (m - 1)
        weights = data.get_weight()  # neither library applies them to a custom objective
        weights = 1.0 if weights is None or len(weights) == 0 else np.asarray(weights)[:, None]
        return gradient * weights, np.maximum(diagonal * weights * (factor / self.temperature), _LEAST_HESSIAN)


def xgboost_objective(temperature: float = 1.0, margin: float = 1.0) -> Callable[[Floats, Any], tuple[Floats, Floats]]:
    """The objective for ``xgboost.train(obj=...)``, from XGBoost 2.1 on. Predict with ``output_margin=True``."""
    return _Objective(temperature, margin, "xgboost")


def lightgbm_objective(temperature: float = 1.0, margin: float = 1.0) -> Callable[[Floats, Any], tuple[Floats, Floats]]:
    """The objective for ``lightgbm.train({"objective": ...})``, from LightGBM 4 on."""
    return _Objective(temperature, margin, "lightgbm")
