"""Export fitted models to ONNX. It needs the "onnx" extra: ``pip install ".[onnx]"``.

`export` needs nothing else. Where skl2onnx can be imported, importing this module also teaches it closs's estimators,
so that ``skl2onnx.to_onnx`` takes them inside the many scikit-learn steps and wrappers that it knows.
"""

import contextlib
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

try:
    from onnx import ModelProto, TensorProto, helper
except ImportError as error:
    raise ImportError('closs.onnx needs onnx. Install the "onnx" extra: pip install ".[onnx]"') from error

from ._estimators.classifier import MarginClassifier
from ._export.classifier import label_array, predictions
from ._export.encoding import encoded
from ._export.graph import Graph
from ._export.table import Table
from ._export.transformers import transform
from ._tables.estimator import TabularMCL

with contextlib.suppress(ImportError):  # skl2onnx is absent, or does not support this scikit-learn
    from ._export import converters  # noqa: F401

__all__ = ["export"]

_OPSET = 19  # the first in which Equal compares strings


def export(model: Any) -> ModelProto:
    """The ONNX model that predicts as `model` does. It computes in float64.

    Parameters
    ----------
    model : a fitted closs classifier, a Pipeline that ends in one, or a fitted search over either
        The steps before it may be StandardScaler, SimpleImputer, OneHotEncoder, CountVectorizer, TfidfVectorizer,
        ColumnTransformer and Pipeline. Any other raises a ValueError that names it.

    Returns
    -------
    onnx.ModelProto
        A model that was fitted on a DataFrame has an input of shape (n, 1) named after each column that it reads:
        doubles with NaN for a missing value, or strings with "". Any other has one input, "X", of shape (n, features).
        A TabularMCL always has one for every column, named x0, x1 and so on if need be, with dates as Unix seconds.
        The outputs are "label" and "probabilities". A model without probabilities has "scores" in their place, which
        are those of ``decision_function``.
    """
    *steps, classifier = _steps(model)
    if not isinstance(classifier, MarginClassifier | TabularMCL):
        raise ValueError(f"closs.onnx.export takes a closs classifier, and {type(classifier).__name__} is not one.")
    check_is_fitted(classifier)
    graph = Graph("closs", _OPSET)
    table = Table.of_inputs(graph, [*steps, classifier][0])
    for step in steps:
        table = transform(step, table)
    if isinstance(classifier, TabularMCL):
        table, classifier = encoded(classifier._encoding, table), classifier._fitted_kernel()

    fitted, has_probabilities = classifier._model(), hasattr(classifier, "predict_proba")
    classes = label_array(fitted.classes)
    labels, values = predictions(graph, fitted, table.numbers(), classes, scores=not has_probabilities)
    shape: list[str | int] = ["n", len(classes)]
    if not has_probabilities and len(classes) == 2:
        values, shape = graph.add("Squeeze", values, [1]), ["n"]
    graph.output("label", labels, helper.np_dtype_to_tensor_dtype(classes.dtype), ["n"])
    graph.output("probabilities" if has_probabilities else "scores", values, TensorProto.DOUBLE, shape)
    return graph.model()


def _steps(model: Any) -> list[Any]:
    """The estimators that a row passes through in prediction. A sampler, such as SMOTE, acts only in a fit."""
    if isinstance(model, Pipeline):
        kept = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [*(step for step in kept[:-1] if not hasattr(step, "fit_resample")), *_steps(kept[-1])]
    if hasattr(model, "refit") and not isinstance(model, MarginClassifier):
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise ValueError(f"A {type(model).__name__} with refit=False has no model to export.")
        return _steps(model.best_estimator_)
    return [model]
