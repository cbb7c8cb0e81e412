"""Importing this module lets skl2onnx convert closs's models. It needs the "onnx" extra: ``pip install ".[onnx]"``.

``skl2onnx.to_onnx(model, X[:1])`` then takes the MCL estimators, their CV forms, a fitted PathSearchCV, and pipelines
that end in one, with the options `zipmap`, `raw_scores`, `nocl` and `output_class_labels`.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

try:
    from onnx import TensorProto, helper, numpy_helper
    from skl2onnx import update_registered_converter
    from skl2onnx._parse import parse_sklearn  # at this path in skl2onnx's API reference
    from skl2onnx.common import data_types as types
except ImportError as error:
    raise ImportError('closs.onnx needs skl2onnx. Install the "onnx" extra: pip install ".[onnx]"') from error

from ._estimators.base import BaseMCL
from ._estimators.kernel import KernelMCL
from ._estimators.kernel_cv import KernelMCLCV
from ._estimators.linear import LinearMCL
from ._estimators.linear_cv import LinearMCLCV
from ._estimators.tuned import TunedMCL
from ._export.graph import Graph
from ._export.probabilities import BY_LOSS
from ._export.scores import decision_columns
from ._grid_search.search import PathSearchCV

__all__: list[str] = []

_DEFAULTS = {"zipmap": True, "raw_scores": False, "nocl": False, "output_class_labels": False}
_OPTIONS = {name: [True, False] for name in _DEFAULTS} | {"zipmap": [True, False, "columns"]}


class _StandIn(ClassifierMixin, BaseEstimator):
    """Stands for a model while it is converted. skl2onnx makes its outputs, from options that suit the fit."""

    def __init__(self, model: BaseMCL, classes: np.ndarray[Any, Any], raw_scores: bool, double: bool) -> None:
        self.model, self.classes, self.raw_scores, self.double = model, classes, raw_scores, double

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        return self.classes

    @property
    def has_text_labels(self) -> bool:
        return self.classes.dtype.kind in "UO"

    @property
    def width(self) -> int:
        """Of the second output. For two classes without probabilities it is one score, as from LinearSVC."""
        return 1 if len(self.classes) == 2 and not hasattr(self.model, "predict_proba") else len(self.classes)


def _parse_model(scope: Any, model: BaseMCL, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    check_is_fitted(model)
    options, has_probabilities = scope.get_options(model, dict(_DEFAULTS)), hasattr(model, "predict_proba")
    zipmap = has_probabilities and options["zipmap"]
    stand_in = _StandIn(
        model,
        np.arange(len(model.classes_)) if options["nocl"] else model.classes_,
        raw_scores=options["raw_scores"] or not has_probabilities,
        double=isinstance(inputs[0].type, types.DoubleTensorType) and zipmap is not True,  # ZipMap takes only float32
    )
    scope.add_options(id(stand_in), {"zipmap": zipmap, "output_class_labels": options["output_class_labels"]})
    outputs = parse_sklearn(scope, stand_in, inputs)
    if zipmap is True:
        outputs[1].type.element_type.value_type = types.FloatTensorType()
    return outputs


def _parse_search(scope: Any, search: PathSearchCV, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    check_is_fitted(search)
    if not hasattr(search, "best_estimator_"):
        raise ValueError("A PathSearchCV with refit=False has no model to convert.")
    if options := scope.get_options(search):
        scope.add_options(id(search.best_estimator_), options)
    return parse_sklearn(scope, search.best_estimator_, inputs, custom_parsers)


def _set_shapes(operator: Any) -> None:
    stand_in, rows = operator.raw_operator, operator.inputs[0].get_first_dimension()
    widths: list[Any] = [variable.type.shape[-1] if variable.type.shape else None for variable in operator.inputs]
    if all(isinstance(width, int) for width in widths) and sum(widths) != stand_in.model.n_features_in_:
        raise ValueError(f"The input has {sum(widths)} features, but the model takes {stand_in.model.n_features_in_}.")
    label, values = operator.outputs
    label.type = (types.StringTensorType if stand_in.has_text_labels else types.Int64TensorType)([rows])
    values.type = (types.DoubleTensorType if stand_in.double else types.FloatTensorType)([rows, stand_in.width])


def _outputs(graph: Graph, stand_in: _StandIn, X: str) -> tuple[str, str]:
    """The predicted labels, and the probabilities or scores."""
    model, active = stand_in.model, np.flatnonzero(stand_in.model._active)
    binary, complete = len(model.classes_) == 2, model._active.all()
    columns = decision_columns(graph, model, X)
    g = graph.add("Mul", columns, [-0.5, 0.5]) if binary else columns if complete else graph.columns(columns, active)
    classes = stand_in.classes[active].astype(object if stand_in.has_text_labels else np.int64)
    labels = graph.add("Gather", classes, graph.add("ArgMax", g, axis=1, keepdims=0))
    if not (complete or model._fitted.get("centred", True)):  # a class without weight has the others' mean score
        columns = graph.add("Add", columns, graph.add("Mul", graph.sum(g), ~model._active / len(active)))
    if stand_in.raw_scores:  # LogisticRegression's converter gives two classes the score and its negative
        return labels, graph.add("Mul", columns, [-1.0, 1.0]) if stand_in.width == 2 else columns
    if isinstance(model, TunedMCL):
        P = graph.softmax(graph.add("Mul", g, float(model.probability_scale_)))
    else:
        loss, temperature, margin = (model._fitted[name] for name in ("loss", "temperature", "margin"))
        P = BY_LOSS[loss](graph, g, len(active), float(temperature), float(margin))
    if complete:
        return labels, P
    places = np.maximum(np.cumsum(model._active) - 1, 0)
    return labels, graph.add("Mul", graph.columns(P, places), model._active.astype(float))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    stand_in, graph = operator.raw_operator, Graph(scope.get_unique_variable_name("closs"), container.target_opset)
    parts = [graph.add("Cast", variable.full_name, to=TensorProto.DOUBLE) for variable in operator.inputs]
    labels, values = _outputs(graph, stand_in, parts[0] if len(parts) == 1 else graph.add("Concat", *parts, axis=1))
    values = graph.add("Cast", values, to=TensorProto.DOUBLE if stand_in.double else TensorProto.FLOAT)
    for name, array in graph.constants.items():
        tensor = numpy_helper.from_array(array, name)
        container.add_node("Constant", [], name, name=name, value=tensor)
    for node in graph.nodes:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        container.add_node(node.op_type, list(node.input), list(node.output), name=node.name, **attributes)
    for source, output in zip((labels, values), operator.outputs, strict=True):
        container.add_node("Identity", source, output.full_name, name=scope.get_unique_operator_name("Identity"))


def _register(kind: type, parser: Any) -> None:
    update_registered_converter(kind, f"Closs{kind.__name__}", _set_shapes, _convert, parser=parser, options=_OPTIONS)


_register(_StandIn, None)
_register(PathSearchCV, _parse_search)
for _kind in (LinearMCL, KernelMCL, LinearMCLCV, KernelMCLCV):
    _register(_kind, _parse_model)
