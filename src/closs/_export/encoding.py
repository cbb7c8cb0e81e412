"""From a raw table's columns to the rows that TabularMCL's kernel sees."""

import numpy as np
from onnx import TensorProto

from .._inputs.tables import MISSING
from .._tables.encoding import Encoding, LevelCode, NumberCode
from .graph import Graph
from .parsing import parsed_dates, parsed_numerals
from .table import Table


def encoded(encoding: Encoding, table: Table) -> Table:
    """Every column is read, even one that the model ignores, so that the inputs do not depend on the fit."""
    graph, blocks = table.graph, []
    columns = [
        table.text(place) if code.is_text else table.select([place]).numbers()
        for place, code in enumerate(encoding.codes)
    ]
    for place in encoding.used:
        code, column = encoding.codes[place], columns[place]
        blocks += [_levels(graph, code, column)] if isinstance(code, LevelCode) else _numbers(graph, code, column)
    blocks = blocks or [graph.add("Expand", 0.0, graph.add("Shape", columns[0]))]
    return Table(graph, [graph.concat(blocks)], max(encoding.blocks[-1].stop, 1))


def _levels(graph: Graph, code: LevelCode, column: str) -> str:
    """A row that matches no level stays at the origin."""
    if code.is_text:
        matches = graph.add("Equal", column, np.array(code.levels, object))
    else:
        values = np.array([np.nan if level == MISSING else float(level) for level in code.levels])
        both_missing = graph.add("And", graph.is_nan(column), np.isnan(values))
        matches = graph.add("Or", graph.add("Equal", column, values), both_missing)
    return graph.add("MatMul", graph.add("Cast", matches, to=TensorProto.DOUBLE), code.points[:-1])


def _numbers(graph: Graph, code: NumberCode, column: str) -> list[str]:
    """As ``np.interp``, on halves, so that no difference of two values overflows."""
    if code.is_text:
        column = parsed_dates(graph, column) if code.is_time else parsed_numerals(graph, column)
    missing, coordinates = graph.is_nan(column), []
    if code.positions.any():
        knots = code.knots / 2
        halves = graph.add("Mul", graph.add("Where", missing, 0.0, column), 0.5)
        halves = graph.add("Min", graph.add("Max", halves, knots[0]), knots[-1])
        passed = graph.add("Cast", graph.add("Greater", halves, knots[:-1]), to=TensorProto.INT64)
        piece = graph.add("Max", graph.add("Sub", graph.sum(passed), 1), 0)
        tables = knots, np.diff(knots), code.positions, np.diff(code.positions)
        left, width, base, rise = (graph.add("Gather", table, piece) for table in tables)
        share = graph.add("Div", graph.add("Sub", halves, left), width)
        coordinates.append(graph.add("Where", missing, 0.0, graph.add("Add", base, graph.add("Mul", share, rise))))
    if code.missing_height:
        coordinates.append(graph.add("Where", missing, float(code.missing_height), 0.0))
    return coordinates
