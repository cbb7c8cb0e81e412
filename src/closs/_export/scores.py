"""From rows to ``decision_function``'s columns."""

import numpy as np
import scipy.sparse as sp
from onnx import TensorProto, helper, numpy_helper

from .._estimators.base import BaseMCL
from .._estimators.kernel import BaseKernel
from .._estimators.linear import BaseLinear
from .._types import Floats, Table
from .graph import MOST_BYTES, Graph

# |x|^2 + |z|^2 - 2 x.z is one matrix product, but its rounding is 1e-16 of its terms. Up to this much gamma |z|^2, an
# RBF value keeps ten digits.
MOST_EXPANDED_EXPONENT = 1e6


def decision_columns(graph: Graph, model: BaseMCL, X: str) -> str:
    """A column for each row of `coef_` or `dual_coef_`."""
    intercept = np.asarray(model.intercept_, float)
    if not isinstance(model, BaseKernel):
        assert isinstance(model, BaseLinear)
        return _linear(graph, X, model.coef_, intercept)
    kernel, gamma = model._fitted["kernel"], float(model._fitted["gamma"])
    if callable(kernel):
        raise ValueError("ONNX cannot express a callable kernel. Use a built-in kernel, or kernel='precomputed'.")
    if kernel == "precomputed":
        return graph.affine(graph.columns(X, model.support_), model.dual_coef_.T, intercept)
    if kernel == "linear":
        return _linear(graph, X, model.dual_coef_ @ model.support_vectors_, intercept)
    vectors = _dense(model.support_vectors_, "support vectors")
    if kernel == "poly":
        base = graph.affine(X, gamma * vectors.T, float(model._fitted["coef0"]))
        values = graph.add("Pow", base, float(model._fitted["degree"]))
    elif kernel == "rbf":
        values = graph.add("Exp", _rbf_exponents(graph, X, vectors, gamma))
    else:
        values = graph.add("Exp", graph.add("Mul", _distances(graph, X, vectors, squared=False), -gamma))
    return graph.affine(values, model.dual_coef_.T, intercept)


def _dense(matrix: Table, what: str) -> Floats:
    size = 8 * matrix.shape[0] * matrix.shape[1]
    if size >= MOST_BYTES:
        raise ValueError(
            f"ONNX holds the {what} as a dense table of {size / 1e9:,.1f} GB, and a file can hold "
            f"{MOST_BYTES / 1e9:.1f} GB. Use fewer features, or for a kernel set n_components."
        )
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, np.float64)


def _linear(graph: Graph, X: str, coefficients: Table, intercept: Floats) -> str:
    """Only the features that the model uses are stored."""
    used = np.flatnonzero(abs(coefficients).sum(axis=0))
    if len(used) < coefficients.shape[1]:
        used = used if len(used) else np.zeros(1, int)
        X, coefficients = graph.columns(X, used), coefficients[:, used]
    return graph.affine(X, _dense(coefficients, "coefficients").T, intercept)


def _rbf_exponents(graph: Graph, X: str, vectors: Floats, gamma: float) -> str:
    centre = np.median(vectors, axis=0)
    centred = vectors - centre
    squares = gamma * np.einsum("ij,ij->i", centred, centred)
    if squares.max() > MOST_EXPANDED_EXPONENT:
        return graph.add("Mul", _distances(graph, X, vectors, squared=True), -gamma)
    rows = graph.add("Sub", X, centre)
    own_squares = graph.add("Mul", graph.sum(graph.add("Mul", rows, rows)), gamma)
    return graph.add("Sub", graph.affine(rows, 2 * gamma * centred.T, -squares), own_squares)


def _distances(graph: Graph, X: str, vectors: Floats, *, squared: bool) -> str:
    """Squared Euclidean or else Manhattan distances, one row at a time, since all at once would take memory
    for rows x vectors x features."""
    body, row = Graph(f"{graph.prefix}_scan", graph.opset), f"{graph.prefix}_row"
    differences = body.add("Sub", vectors, row)
    terms = body.add("Mul", differences, differences) if squared else body.add("Abs", differences)
    distances = body.add("ReduceSum", terms, [1], keepdims=0)
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None])] for name in (row, distances))
    constants = [numpy_helper.from_array(array, name) for name, array in body.constants.items()]
    return graph.add(
        "Scan", X, body=helper.make_graph(body.nodes, body.prefix, inputs, outputs, constants), num_scan_inputs=1
    )
