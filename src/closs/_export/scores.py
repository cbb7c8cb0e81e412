"""From rows to ``decision_function``'s columns."""

import numpy as np
import scipy.sparse as sp
from onnx import TensorProto, helper, numpy_helper

from .._models.kernel import KernelModel
from .._models.linear import LinearModel
from .._models.model import Model, to_public_rows
from .._models.trees import TreeModel
from .._types import Floats, Table
from .graph import Graph, check_size

# |x|^2 + |z|^2 - 2 x.z is one matrix product, but its rounding is 1e-16 of its terms. Up to this much gamma |z|^2, an
# RBF value keeps ten digits.
MAX_EXPANDED_EXPONENT = 1e6


def decision_columns(graph: Graph, model: Model, X: str) -> str:
    """A column of scores for each class or, with two classes, one for the second less the first."""
    if isinstance(model, LinearModel):
        return _linear(graph, X, model.coef, np.asarray(model.intercept, float))
    if isinstance(model, KernelModel):
        return _kernel(graph, X, model)
    assert isinstance(model, TreeModel)
    return _trees(graph, X, model)


def _kernel(graph: Graph, X: str, model: KernelModel) -> str:
    (support, dual_coef), intercept = model.checked_expansion(), np.asarray(model.intercept, float)
    kernel, gamma = model.spec.kernel, float(model.spec.gamma)
    if callable(kernel):
        raise ValueError("ONNX cannot express a callable kernel. Use a built-in kernel, or kernel='precomputed'.")
    if kernel == "precomputed":
        return graph.affine(graph.columns(X, support), dual_coef.T, intercept)
    if kernel == "linear":
        return _linear(graph, X, dual_coef @ model.vectors, intercept)
    vectors = _dense(model.vectors, "support vectors")
    if kernel == "poly":
        values = graph.add("Pow", graph.affine(X, gamma * vectors.T, float(model.spec.coef0)), float(model.spec.degree))
    elif kernel == "rbf":
        values = graph.add("Exp", _rbf_exponents(graph, X, vectors, gamma))
    else:
        values = graph.add("Exp", graph.add("Mul", _distances(graph, X, vectors, squared=False), -gamma))
    return graph.affine(values, dual_coef.T, intercept)


def _trees(graph: Graph, X: str, model: TreeModel) -> str:
    """Each row goes down all the trees at once, a level at a time, and stays where it is once it has reached a leaf.

    ONNX's TreeEnsembleRegressor would round the scores to float32.
    """
    trees = model.trees
    nodes, roots = trees.nodes, np.cumsum(trees.node_counts) - trees.node_counts
    is_leaf, first = nodes["left_child"] < 0, roots.repeat(trees.node_counts)
    left, right = (
        np.where(is_leaf, np.arange(len(nodes)), first + nodes[f"{side}_child"]) for side in ("left", "right")
    )
    tables = (np.where(is_leaf, 0, nodes["feature"]), nodes["threshold"], left, right)
    constants = [graph.constant(table) for table in tables]
    if model.single:
        X = graph.add("Cast", graph.add("Cast", X, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)

    at = graph.add("Expand", roots, graph.add("Concat", graph.row_count(X), [1], axis=0))  # rows x trees
    level = roots
    while len(splits := level[~is_leaf[level]]):
        feature, threshold, *children = (graph.add("Gather", constant, at) for constant in constants)
        goes_left = graph.add("LessOrEqual", graph.add("GatherElements", X, feature, axis=1), threshold)
        at, level = graph.add("Where", goes_left, *children), np.union1d(left[splits], right[splits])
    values = graph.add("Reshape", graph.add("Gather", nodes["value"], at), [0, trees.rounds, trees.classes])
    totals = graph.add("ReduceSum", values, [1], keepdims=0)
    centring = model.step * (np.eye(trees.classes) - 1 / trees.classes)
    return graph.affine(totals, to_public_rows(centring, model.active).T, to_public_rows(model.offsets, model.active))


def _dense(matrix: Table, what: str) -> Floats:
    check_size(8 * matrix.shape[0] * matrix.shape[1], what)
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
    if squares.max() > MAX_EXPANDED_EXPONENT:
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
    scan = helper.make_graph(body.nodes, body.prefix, inputs, outputs, constants)
    filler = np.zeros((1, vectors.shape[1]))
    return graph.on_rows(X, filler, lambda rows: graph.add("Scan", rows, body=scan, num_scan_inputs=1))
