"""Why a model gave a row its scores."""

from typing import Any, NamedTuple

import numpy as np

from ._estimators.classifier import MarginClassifier, column_names
from ._models import shapley
from ._system.threads import thread_team
from ._tables.estimator import TabularMCL
from ._types import Floats, MatrixLike

__all__ = ["ShapleyValues", "shapley_values"]


class ShapleyValues(NamedTuple):
    """``shap.Explanation(**result._asdict())`` takes it, and so does `closs.plot.explanation`.

    Attributes
    ----------
    values : array of shape (n_samples, n_columns) with two classes, or else (n_samples, n_columns, n_classes)
    base_values : array of shape (n_samples,), or (n_samples, n_classes)
        The mean score of the background. A row's values add up to its own score less this.
    feature_names : list of str
    output_names : list of str, or None with two classes
        The classes.
    """

    values: Floats
    base_values: Floats
    feature_names: list[str]
    output_names: list[str] | None


def shapley_values(model: Any, X: MatrixLike, background: MatrixLike) -> ShapleyValues:
    """Each column's exact share in ``decision_function(X)``, against the mean score of the background.

    These are the interventional Shapley values that shap's ``KernelExplainer`` estimates: a column that is left out
    takes its value from each background row in turn.

    Parameters
    ----------
    model : a fitted TabularMCL, or a closs classifier that is linear or has an RBF or Laplacian kernel
        A model with cells is explained by each row's own cell, which then scores the background too.
    X : array, sparse matrix or DataFrame of shape (n_samples, n_columns)
    background : the same kind, of shape (n_background, n_columns)
        The rows to compare with. A kernel model's time grows with their number, and 100 random training rows will do.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from closs import KernelMCL
    >>> X, y = load_iris(return_X_y=True)
    >>> model = KernelMCL().fit(X, y)
    >>> result = shapley_values(model, X[:1], X)
    >>> np.allclose(result.base_values + result.values.sum(axis=1), model.decision_function(X[:1]))
    True
    """
    inner: Any
    if isinstance(model, TabularMCL):
        inner, X, background = model._fitted_kernel(), model._encoded(X), model._encoded(background)
        starts, scale = np.array([0, *(block.stop for block in model._encoding.blocks)]), inner.probability_scale_
    elif isinstance(model, MarginClassifier):
        inner, starts, scale = model, np.arange(getattr(model, "n_features_in_", 0) + 1), 1.0
    else:
        raise ValueError(
            f"shapley_values takes a closs classifier, and {type(model).__name__} is not one. For a pipeline, pass its "
            "last step and the transformed rows. For a search, pass its best_estimator_."
        )
    fitted = inner._checked_model()
    X, background = inner._rows_to_predict(X), inner._rows_to_predict(background)
    inner._refuse_non_finite(X)
    inner._refuse_non_finite(background)
    with thread_team(model.n_threads) as team:
        values, base_values = (scale * part for part in shapley.shapley_values(fitted, X, background, starts, team))
    names = column_names(model)
    if len(model.classes_) == 2:
        return ShapleyValues(values[:, :, 0], base_values[:, 0], names, None)
    return ShapleyValues(values, base_values, names, [str(name) for name in model.classes_])
