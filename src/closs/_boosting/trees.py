"""The booster's trees: the columns that they grow from, their saved form, and copies as scikit-learn's trees."""

import copy
import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeRegressor

from .._core import MAX_TREE_ROWS, TREE_NODE, SortedColumns, Trees
from .._types import Floats, Indices, Table

ENTRY_BYTES = 12  # a sorted entry's row and value
NODE_FIELDS = TREE_NODE.names or ()


def sort_columns(X: Table, used: NDArray[np.bool_]) -> SortedColumns:
    """The non-zero entries of the `used` rows. Going a column at a time keeps copies small, and lets Ctrl-C in."""
    if X.shape[0] > MAX_TREE_ROWS:
        raise ValueError(f"GentleBoostC takes at most {MAX_TREE_ROWS:,} rows. Got {X.shape[0]:,}.")
    if sp.issparse(X):
        X = X.tocsc()
        spans = ((k, slice(X.indptr[k], X.indptr[k + 1])) for k in np.flatnonzero(np.diff(X.indptr)).tolist())
        columns = ((k, X.indices[span], X.data[span]) for k, span in spans)
    else:
        every_row = np.arange(len(X), dtype=np.int32)
        columns = ((k, every_row, column) for k, column in enumerate(X.T))
    entry_rows, entry_values = np.empty(X.size, np.int32), np.empty(X.size)
    features, starts = [], [0]
    for feature, rows, values in columns:
        kept = np.flatnonzero((values != 0) & used[rows])
        if len(kept):
            kept = kept[np.argsort(values[kept])]
            span = slice(starts[-1], starts[-1] + len(kept))
            entry_rows[span], entry_values[span] = rows[kept], values[kept]
            features.append(feature)
            starts.append(span.stop)
    return SortedColumns(X.shape[0], features, starts, entry_rows[: starts[-1]], entry_values[: starts[-1]])


@dataclass
class Ensemble:
    """All of a booster's trees, and for each the settings that its scikit-learn copy shows."""

    trees: Trees
    max_leaf_nodes: Indices
    random_state: Indices

    def saved(self) -> dict[str, Any]:
        """Each field of all trees' nodes, end to end, and a few numbers for each tree."""
        return {
            **{field: self.trees.nodes[field].copy() for field in NODE_FIELDS},
            "node_count": self.trees.node_counts,
            "max_leaf_nodes": self.max_leaf_nodes,
            "random_state": self.random_state,
        }

    @classmethod
    def load(cls, saved: dict[str, Any], features: int, classes: int) -> Self:
        for fields in (NODE_FIELDS, ("node_count", "max_leaf_nodes", "random_state")):
            if len({np.shape(saved[field]) for field in fields}) > 1:
                raise ValueError("The trees are corrupt: their arrays differ in length.")
        nodes = np.rec.fromarrays([saved[field] for field in NODE_FIELDS], dtype=TREE_NODE)
        trees = Trees(nodes, saved["node_count"], features, classes)
        return cls(trees, np.array(saved["max_leaf_nodes"]), np.array(saved["random_state"]))

    def _each_tree(self) -> list[NDArray[np.void]]:
        return np.split(self.trees.nodes, np.cumsum(self.trees.node_counts)[:-1])

    def importances(self) -> Floats:
        """Each feature's share of the fall in the trees' weighted mean squared errors, or zeros if nothing splits."""
        gains = np.zeros(self.trees.features)
        for nodes in self._each_tree():
            errors = nodes["impurity"] * (nodes["weighted_n_node_samples"] / nodes["weighted_n_node_samples"][0])
            splits = np.flatnonzero(nodes["left_child"] >= 0)
            falls = errors[splits] - errors[nodes["left_child"][splits]] - errors[nodes["right_child"][splits]]
            np.add.at(gains, nodes["feature"][splits], np.maximum(falls, 0))
        return gains / (gains.sum() or 1)

    @functools.cached_property
    def regressors(self) -> NDArray[np.object_]:
        """The trees as scikit-learn's, rounds x classes. They are for the user alone: closs predicts without them."""
        X = sp.csr_array(([1.0], np.zeros(1, np.int32), np.array([0, 0, 1], np.int32)), (2, self.trees.features))
        stump = DecisionTreeRegressor(random_state=0).fit(X, [0.0, 1.0])
        regressors = np.empty(len(self.max_leaf_nodes), object)
        for index, nodes in enumerate(self._each_tree()):
            regressors[index] = _with_nodes(stump, nodes)
            regressors[index].max_leaf_nodes = int(self.max_leaf_nodes[index])
            regressors[index].random_state = int(self.random_state[index])
        return regressors.reshape(self.trees.rounds, self.trees.classes)


def _with_nodes(stump: DecisionTreeRegressor, nodes: NDArray[np.void]) -> DecisionTreeRegressor:
    """A copy of a fitted stump, with other nodes.

    scikit-learn has no public way to build a tree, and its constructor and node layout change between versions. So the
    nodes go in by the pickle protocol, and any field that we do not know keeps the value that the stump has for it.
    """
    construct, arguments, state = stump.tree_.__reduce__()
    regressor, is_leaf = copy.copy(stump), nodes["left_child"] < 0
    regressor.tree_ = construct(*arguments)
    their_nodes = state["nodes"][is_leaf.astype(int)]  # the stump's split, or its first leaf
    for field in set(NODE_FIELDS) - {"value"}:
        their_nodes[field] = nodes[field]
    depths = np.zeros(len(nodes), int)
    for parent in np.flatnonzero(~is_leaf):
        depths[[nodes["left_child"][parent], nodes["right_child"][parent]]] = depths[parent] + 1
    values = nodes["value"].copy().reshape(-1, 1, 1)
    regressor.tree_.__setstate__(
        state | {"max_depth": depths.max(), "node_count": len(nodes), "nodes": their_nodes, "values": values}
    )
    return regressor
