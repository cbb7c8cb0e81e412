"""The scikit-learn steps that `closs.onnx.export` takes before a classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from .table import Table
from .text import vectorize

_NOT_IMPUTED = (
    'A SimpleImputer left None or "" in a column, and ONNX cannot tell those from the values that it filled. '
    "Replace them by NaN, and fit again."
)


def transform(step: Any, table: Table) -> Table:
    """The columns that the fitted `step` makes of `table`. A subclass is refused, since it may do anything."""
    if step in (None, "passthrough") or (type(step) is FunctionTransformer and step.func is None):
        return table
    if type(step) not in STEPS:
        known = ", ".join(kind.__name__ for kind in STEPS)
        raise ValueError(
            f"closs.onnx.export cannot express {type(step).__name__}. It takes {known}. skl2onnx.to_onnx takes more."
        )
    return STEPS[type(step)](step, table)


def _pipeline(pipeline: Pipeline, table: Table) -> Table:
    for _, step in pipeline.steps:
        table = transform(step, table)
    return table


def _column_transformer(whole: ColumnTransformer, table: Table) -> Table:
    parts, names = [], list(getattr(whole, "feature_names_in_", []))
    for name, step, columns in whole.transformers_:
        if whole.output_indices_[name].start == whole.output_indices_[name].stop:  # dropped, or given no columns
            continue
        part = transform(step, table.select(_positions(columns, names, table.width)))
        if name in (whole.transformer_weights or {}):
            weighted = table.graph.add("Mul", part.numbers(), np.asarray(whole.transformer_weights[name], float))
            part = Table(table.graph, [weighted], part.width)
        parts.append(part)
    return Table.joined(parts)


def _positions(columns: Any, names: list[str], width: int) -> list[int]:
    """A ColumnTransformer takes a name or a position, a list or a slice of either, or a mask."""
    if isinstance(columns, slice):
        start = names.index(columns.start) if isinstance(columns.start, str) else columns.start
        stop = names.index(columns.stop) + 1 if isinstance(columns.stop, str) else columns.stop
        return list(range(width)[start : stop : columns.step])
    keys = np.atleast_1d(columns).tolist()
    return [names.index(key) for key in keys] if isinstance(keys[0], str) else np.arange(width)[keys].tolist()


def _standard_scaler(scaler: StandardScaler, table: Table) -> Table:
    graph, X = table.graph, table.numbers()
    if scaler.with_mean:
        X = graph.add("Sub", X, scaler.mean_)
    if scaler.with_std:
        X = graph.add("Div", X, scaler.scale_)
    return Table(graph, [X], table.width)


def _is_missing(value: Any) -> bool:
    """Whether it is None, NaN or pandas.NA."""
    return value is None or str(value != value) != "False"


def _simple_imputer(imputer: SimpleImputer, table: Table) -> Table:
    if not _is_missing(imputer.missing_values):
        raise ValueError(f"closs.onnx.export cannot express SimpleImputer(missing_values={imputer.missing_values!r}).")
    graph, filled, flags = table.graph, [], []
    flagged = set(imputer.indicator_.features_) if imputer.add_indicator else set()
    for place, fill in enumerate(imputer.statistics_):
        if fill is None:
            raise ValueError(_NOT_IMPUTED)
        is_kept, is_text = not _is_missing(fill), isinstance(fill, str)  # a column without any value is dropped
        if not (is_kept or place in flagged):
            continue
        column = table.text(place) if is_text else table.select([place]).numbers()
        missing = graph.add("Equal", column, np.array("", object)) if is_text else graph.is_nan(column)
        if is_kept:
            filled.append(graph.add("Where", missing, np.array(fill, object if is_text else float), column))
        if is_kept and is_text:
            graph.imputed_text[filled[-1]] = column
        if place in flagged:
            flags.append(graph.add("Cast", missing, to=TensorProto.DOUBLE))
    return Table(graph, filled + flags, len(filled + flags))


def _one_hot_encoder(encoder: OneHotEncoder, table: Table) -> Table:
    if any(rare is not None for rare in getattr(encoder, "infrequent_categories_", [])):
        raise ValueError("closs.onnx.export cannot express a OneHotEncoder with infrequent categories.")
    graph, parts = table.graph, []
    for place, categories in enumerate(encoder.categories_):
        flags = graph.add("Cast", _matches(table, place, categories), to=TensorProto.DOUBLE)
        if encoder.handle_unknown == "error":  # an unknown category makes 0 / 0, and so NaN probabilities
            flags = graph.add("Div", flags, graph.sum(flags))
        part = Table(graph, [flags], len(categories))
        if encoder.drop_idx_ is not None and encoder.drop_idx_[place] is not None:
            part = part.select(np.delete(np.arange(len(categories)), encoder.drop_idx_[place]))
        if part.width:
            parts.append(part)
    return Table.joined(parts)


def _matches(table: Table, place: int, categories: np.ndarray[Any, Any]) -> str:
    """For each row and category, whether the column holds that category."""
    graph, missing = table.graph, np.array([_is_missing(category) for category in categories])
    if any(isinstance(category, str) for category in categories):
        levels = np.where(missing, "", categories).astype(object)
        if len(set(levels)) < len(levels):
            raise ValueError(f'ONNX has only "" for missing text, so it cannot tell apart the categories {categories}.')
        if "" in levels and table.text(place) in graph.imputed_text:
            raise ValueError(_NOT_IMPUTED)
        return graph.add("Equal", table.text(place), levels)
    if categories.dtype.kind not in "biufO":
        raise ValueError(f"closs.onnx.export cannot express a OneHotEncoder of {categories.dtype} categories.")
    column, values = table.select([place]).numbers(), np.where(missing, np.nan, categories).astype(float)
    if len(np.unique(values)) < len(values):
        raise ValueError(f"ONNX takes numbers as doubles, which cannot tell apart the categories {categories}.")
    if categories.dtype == np.float32:  # earlier steps computed in float32 in the fit, and do so in float64 here
        column = graph.rounded_to_float32(column)
    return graph.add("Or", graph.add("Equal", column, values), graph.add("And", graph.is_nan(column), missing))


STEPS: dict[type, Callable[[Any, Table], Table]] = {
    StandardScaler: _standard_scaler,
    SimpleImputer: _simple_imputer,
    OneHotEncoder: _one_hot_encoder,
    CountVectorizer: vectorize,
    TfidfVectorizer: vectorize,
    ColumnTransformer: _column_transformer,
    Pipeline: _pipeline,
}
