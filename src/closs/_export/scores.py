"""From rows to ``decision_function``'s columns."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from onnx import TensorProto, helper, numpy_helper

from .._models.cells import CellModel
from .._models.kernel import KernelModel
from .._models.linear import LinearModel
from .._models.model import Model, to_public_rows
from .._models.trees import TreeModel
from .._types import Floats, Table
from .graph import Graph, Operand, check_size

# |x|^2 + |z|^2 - 2 x.z is one matrix product, but its rounding is 1e-16 of its terms. Up to this much gamma |z|^2, an
# RBF value keeps ten digits.
MAX_EXPANDED_EXPONENT = 1e6


def decision_columns(graph: Graph, model: Model, X: str) -> str:
    """A column of scores for each class or, with two classes, one for the second less the first."""
    if isinstance(model, LinearModel):
        return _linear(graph, X, model.coef, np.asarray(model.intercept, float))
    if isinstance(model, KernelModel):
        return _kernel(graph, X, model)
    if isinstance(model, CellModel):
        return _cells(graph, X, model)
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


def _cells(graph: Graph, X: str, model: CellModel) -> str:
    """Each row finds its nearest centre, and reads only that cell's slice of the support vectors."""
    if len(model.centres) == 1:
        return _kernel(graph, X, model.cell(0))
    spec, ends, all_vectors = model.spec, np.cumsum(model.sizes), _dense(model.vectors, "support vectors")

    def scores(body: Graph, row: str) -> str:
        cell = body.add("ArgMin", _from_row(body, model.centres, row, squared=True), axis=0)
        span = body.add("Gather", ends - model.sizes, cell), body.add("Gather", ends, cell)
        vectors, coefficients = (body.add("Slice", table, *span) for table in (all_vectors, model.dual_coef.T))
        if spec.decays:
            distances = _from_row(body, vectors, row, squared=spec.kernel == "rbf")
            values = body.add("Exp", body.add("Mul", distances, -float(spec.gamma)))
        else:
            values = body.add("MatMul", vectors, row)
        if spec.kernel == "poly":
            values = body.add("Add", body.add("Mul", values, float(spec.gamma)), float(spec.coef0))
            values = body.add("Pow", values, float(spec.degree))
        intercept = body.add("Squeeze", body.add("Gather", model.intercept, cell), [0])
        return body.add("Add", body.add("MatMul", values, coefficients), intercept)

    return _row_by_row(graph, X, model.centres.shape[1], scores)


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
    if model.rounds_to_float32:
        X = graph.rounded_to_float32(X)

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
    return _row_by_row(graph, X, vectors.shape[1], lambda body, row: _from_row(body, vectors, row, squared=squared))


def _from_row(graph: Graph, vectors: Operand, row: str, *, squared: bool) -> str:
    differences = graph.add("Sub", vectors, row)
    terms = graph.add("Mul", differences, differences) if squared else graph.add("Abs", differences)
    return graph.add("ReduceSum", terms, [1], keepdims=0)


def _row_by_row(graph: Graph, X: str, width: int, function: Callable[[Graph, str], str]) -> str:
    """A table of `function` of each row of X. It gives a vector, by adding nodes to the graph that it is given."""
    body, row = Graph(f"{graph.prefix}_scan", graph.opset), f"{graph.prefix}_row"
    names = row, function(body, row)
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None])] for name in names)
    check_size(sum(array.nbytes for array in body.constants.values()), "support vectors")
    constants = [numpy_helper.from_array(array, name) for name, array in body.constants.items()]
    scan = helper.make_graph(body.nodes, body.prefix, inputs, outputs, constants)
    return graph.on_rows(X, np.zeros((1, width)), lambda rows: graph.add("Scan", rows, body=scan, num_scan_inputs=1))
