"""Regression trees as plain arrays. scikit-learn's own pickles hold only for the version that wrote them."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor
from sklearn.tree._tree import NODE_DTYPE, Tree

_FIELDS = ("left_child", "right_child", "feature", "threshold", "impurity", "n_node_samples", "weighted_n_node_samples")


def flatten_trees(trees: np.ndarray[Any, Any]) -> dict[str, Any]:
    """Each field of all trees' nodes, end to end, and a few numbers for each tree."""
    states = [tree.tree_.__getstate__() for tree in trees]
    return {
        **{field: np.concatenate([state["nodes"][field] for state in states]) for field in _FIELDS},
        "value": np.concatenate([state["values"].ravel() for state in states]),
        "node_count": np.array([state["node_count"] for state in states]),
        "max_depth": np.array([state["max_depth"] for state in states]),
        "max_leaf_nodes": np.array([tree.max_leaf_nodes for tree in trees]),
        "random_state": np.array([tree.random_state for tree in trees]),
    }


def rebuild_trees(saved: dict[str, Any], features: int) -> np.ndarray[Any, Any]:
    nodes = np.zeros(len(saved["value"]), NODE_DTYPE)
    for field in _FIELDS:
        nodes[field] = saved[field]
    trees = np.empty(len(saved["node_count"]), object)
    for index, (count, end) in enumerate(zip(saved["node_count"], np.cumsum(saved["node_count"]), strict=True)):
        tree = DecisionTreeRegressor(**{name: int(saved[name][index]) for name in ("max_leaf_nodes", "random_state")})
        tree.n_features_in_ = tree.max_features_ = features
        tree.n_outputs_ = 1
        tree.tree_ = Tree(features, np.ones(1, np.intp), 1)
        values = np.array(saved["value"][end - count : end]).reshape(-1, 1, 1)
        tree.tree_.__setstate__(
            {
                "max_depth": saved["max_depth"][index],
                "node_count": count,
                "nodes": nodes[end - count : end],
                "values": values,
            }
        )
        trees[index] = tree
    return trees
