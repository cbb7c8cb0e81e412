"""From rows to a fitted model's labels, and its probabilities or scores. Both routes to ONNX use this."""

from typing import Any

import numpy as np

from .._models.linear import LinearModel
from .._models.model import Model
from .graph import Graph
from .probabilities import BY_LOSS
from .scores import decision_columns

Labels = np.ndarray[Any, Any]


def label_array(classes: Labels) -> Labels:
    """The classes as strings, bools, int64, uint64 or doubles, whichever holds them exactly."""
    if all(isinstance(label, str) for label in classes):
        return classes.astype(object)
    values = np.array(classes.tolist()) if classes.dtype == object else classes
    if values.dtype.kind not in "biuf":
        raise ValueError(f"ONNX labels are strings or numbers, and cannot hold classes such as {classes[0]!r}.")
    if values.dtype.kind == "u" and values.max() > np.iinfo(np.int64).max:
        return values
    return values.astype({"b": np.bool_, "f": np.float64}.get(values.dtype.kind, np.int64))


def predictions(graph: Graph, model: Model, X: str, classes: Labels, *, scores: bool) -> tuple[str, str]:
    """The labels, from `classes`, and a table of the probabilities, or with `scores` of ``decision_function``.

    A graph cannot raise an error as Python does, so a row that holds a NaN or an infinity gets NaN in every column.
    """
    active = np.flatnonzero(model.active)
    columns = decision_columns(graph, model, X)
    if len(model.classes) == 2:
        g = graph.add("Mul", columns, [-0.5, 0.5])
    else:
        g = columns if model.active.all() else graph.columns(columns, active)
    labels = graph.add("Gather", classes[active], graph.add("ArgMax", g, axis=1, keepdims=0))
    values = _decision_function(graph, model, columns, g) if scores else _probabilities(graph, model, g)
    zero_if_finite = graph.add("Add", *(graph.sum(graph.add("Mul", table, 0.0)) for table in (X, columns)))
    return labels, graph.add("Add", values, zero_if_finite)


def _decision_function(graph: Graph, model: Model, columns: str, g: str) -> str:
    """A class without weight has a margin of 0, and never the largest score. `g` has the other classes' scores."""
    if model.active.all():
        return columns
    idle = columns
    if isinstance(model, LinearModel) and not model.centred:
        idle = graph.add("Div", graph.sum(g), float(model.active.sum()))
    return graph.add("Where", model.active, columns, graph.add("Min", idle, graph.max(g)))


def _probabilities(graph: Graph, model: Model, g: str) -> str:
    loss, temperature, margin = model.link
    if model.link.is_softmax:
        P = graph.softmax(graph.add("Div", g, float(temperature)))
    else:
        P = BY_LOSS[loss](graph, g, int(model.active.sum()), float(temperature), float(margin))
    if model.active.all():
        return P
    places = np.maximum(np.cumsum(model.active) - 1, 0)
    return graph.add("Mul", graph.columns(P, places), model.active.astype(float))
