"""Importing this registers closs's estimators with skl2onnx, with the options of its other classifiers."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import update_registered_converter
from skl2onnx._parse import parse_sklearn  # at this path in skl2onnx's API reference
from skl2onnx.common import data_types as types
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import StackingClassifier
from sklearn.utils.validation import check_is_fitted

from .._estimators.classifier import MarginClassifier
from .._estimators.gentleboost import GentleBoostC
from .._estimators.kernel import KernelMCL
from .._estimators.kernel_cv import KernelMCLCV
from .._estimators.linear import LinearMCL
from .._estimators.linear_cv import LinearMCLCV
from .._grid_search.search import PathSearchCV
from .classifier import Labels, label_array, predictions
from .graph import Graph

DEFAULTS = {"zipmap": True, "raw_scores": False, "nocl": False, "output_class_labels": False}
OPTIONS = {name: [True, False] for name in DEFAULTS} | {"zipmap": [True, False, "columns"]}


class _StandIn(ClassifierMixin, BaseEstimator):
    """Stands for an estimator while it is converted. skl2onnx makes its outputs, from options that suit the fit."""

    def __init__(self, estimator: MarginClassifier, classes: Labels, scores: bool, width: int, double: bool) -> None:
        """The second output has `width` columns, of scores or else probabilities, in float64 or else float32."""
        self.estimator, self.classes, self.scores, self.width, self.double = estimator, classes, scores, width, double

    @property
    def classes_(self) -> Labels:
        return self.classes


def _stand_in(operator: Any) -> _StandIn:
    """A wrapper, such as CalibratedClassifierCV, skips the parser. It expects values of the type of its input, with a
    column for each class. Only a StackingClassifier expects a single score for two classes."""
    estimator = operator.raw_operator
    if isinstance(estimator, _StandIn):
        return estimator
    scope, m = operator.scope_inst, len(estimator.classes_)
    scores = scope.get_options(estimator, dict(DEFAULTS))["raw_scores"] or not hasattr(estimator, "predict_proba")
    is_stacked = False
    for stack in (other.raw_operator for other in scope.operators.values()):
        if type(stack) is StackingClassifier and estimator in stack.estimators_:  # it sets no option in the scope
            is_stacked, scores = True, stack.stack_method_[stack.estimators_.index(estimator)] == "decision_function"
    return _StandIn(
        estimator,
        _labels(estimator.classes_),
        scores=scores,
        width=1 if m == 2 and scores and is_stacked else m,
        double=isinstance(operator.inputs[0].type, types.DoubleTensorType),
    )


def _labels(classes: Labels) -> Labels:
    labels = label_array(classes)
    if labels.dtype == object:
        return labels
    if not all(-(2**63) <= label < 2**63 for label in labels.tolist()):
        raise ValueError(f"skl2onnx has int64 labels, which cannot hold the classes {classes}. Use closs.onnx.export.")
    return labels.astype(np.int64)


def _parse_estimator(scope: Any, estimator: MarginClassifier, inputs: list[Any], custom_parsers: Any = None) -> Any:
    check_is_fitted(estimator)
    options, has_probabilities = scope.get_options(estimator, dict(DEFAULTS)), hasattr(estimator, "predict_proba")
    zipmap, m = has_probabilities and options["zipmap"], len(estimator.classes_)
    stand_in = _StandIn(
        estimator,
        np.arange(m) if options["nocl"] else _labels(estimator.classes_),
        scores=options["raw_scores"] or not has_probabilities,
        width=1 if m == 2 and not has_probabilities else m,  # as from LinearSVC
        double=isinstance(inputs[0].type, types.DoubleTensorType) and zipmap is not True,  # ZipMap takes only float32
    )
    scope.add_options(id(stand_in), {"zipmap": zipmap, "output_class_labels": options["output_class_labels"]})
    outputs = parse_sklearn(scope, stand_in, inputs)
    if zipmap is True:
        outputs[1].type.element_type.value_type = types.FloatTensorType()
    return outputs


def _parse_search(scope: Any, search: PathSearchCV, inputs: list[Any], custom_parsers: Any = None) -> Any:
    check_is_fitted(search)
    if not hasattr(search, "best_estimator_"):
        raise ValueError("A PathSearchCV with refit=False has no model to convert.")
    if options := scope.get_options(search):
        scope.add_options(id(search.best_estimator_), options)
    return parse_sklearn(scope, search.best_estimator_, inputs, custom_parsers)


def _in_fitted_order(estimator: Any, inputs: Any) -> list[Any]:
    """Where the graph has an input for each named column of the fit, they are matched by name."""
    names = list(getattr(estimator, "feature_names_in_", []))
    if len(inputs) == 1 or len(inputs) != len(names) or not all(variable.is_root for variable in inputs):
        return list(inputs)
    by_name = {variable.raw_name: variable for variable in inputs}
    if by_name.keys() != set(names):
        raise ValueError(f"The inputs are {list(by_name)}, but {type(estimator).__name__} was fitted on {names}.")
    return [by_name[name] for name in names]


def _check_other_steps(scope: Any) -> None:
    """Refuses what skl2onnx would convert, without a word, to something other than what the model was fitted on."""
    for operator in scope.operators.values():
        step, name = operator.raw_operator, type(operator.raw_operator).__name__
        if getattr(step, "sublinear_tf", False):
            raise ValueError(
                f"skl2onnx converts {name}(sublinear_tf=True) to log(1 + tf), not 1 + log(tf). Use closs.onnx.export."
            )
        if not isinstance(step, _StandIn | MarginClassifier):
            ordered = [variable.raw_name for variable in _in_fitted_order(step, operator.inputs)]
            if ordered != [variable.raw_name for variable in operator.inputs]:
                raise ValueError(f"skl2onnx joins the inputs of {name} by position. Give them in the order {ordered}.")


def _set_shapes(operator: Any) -> None:
    stand_in, rows = _stand_in(operator), operator.inputs[0].get_first_dimension()
    features = stand_in.estimator.n_features_in_
    widths: list[Any] = [variable.type.shape[-1] if variable.type.shape else None for variable in operator.inputs]
    if all(isinstance(width, int) for width in widths) and sum(widths) != features:
        raise ValueError(f"The input has {sum(widths)} features, but the model takes {features}.")
    label, values = operator.outputs
    label.type = (types.StringTensorType if stand_in.classes.dtype == object else types.Int64TensorType)([rows])
    values.type = (types.DoubleTensorType if stand_in.double else types.FloatTensorType)([rows, stand_in.width])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    _check_other_steps(scope)
    stand_in, graph = _stand_in(operator), Graph(scope.get_unique_variable_name("closs"), container.target_opset)
    inputs = _in_fitted_order(stand_in.estimator, operator.inputs)
    X = graph.concat([graph.add("Cast", variable.full_name, to=TensorProto.DOUBLE) for variable in inputs])
    labels, values = predictions(graph, stand_in.estimator._model(), X, stand_in.classes, scores=stand_in.scores)
    if stand_in.scores and stand_in.width == 2:  # as from LogisticRegression
        values = graph.add("Mul", values, [-1.0, 1.0])
    values = graph.add("Cast", values, to=TensorProto.DOUBLE if stand_in.double else TensorProto.FLOAT)
    for name, array in graph.constants.items():
        container.add_node("Constant", [], name, name=name, value=numpy_helper.from_array(array, name))
    for node in graph.nodes:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        container.add_node(node.op_type, list(node.input), list(node.output), name=node.name, **attributes)
    for source, output in zip((labels, values), operator.outputs, strict=True):
        container.add_node("Identity", source, output.full_name, name=scope.get_unique_operator_name("Identity"))


def _register(kind: type, parser: Any) -> None:
    update_registered_converter(kind, f"Closs{kind.__name__}", _set_shapes, _convert, parser=parser, options=OPTIONS)


_register(_StandIn, None)
_register(PathSearchCV, _parse_search)
for _kind in (LinearMCL, KernelMCL, LinearMCLCV, KernelMCLCV, GentleBoostC):
    _register(_kind, _parse_estimator)
