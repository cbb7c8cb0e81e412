"""Columns of text as numbers, with NaN where the text does not parse. They agree with `Column.parsed`."""

import numpy as np
from onnx import TensorProto

from .._inputs.tables import ISO_DATE, NUMERAL
from .graph import Graph

STRING_OPSET = 20  # the first that matches, joins and splits strings
DAYS_TO_1970 = 719_469  # from the last day of February in the year 0


def parsed_numerals(graph: Graph, column: str) -> str:
    return _number(graph, graph.add("Where", _matches(graph, column, NUMERAL), column, np.array("NaN", object)))


def parsed_dates(graph: Graph, column: str) -> str:
    """As Unix seconds."""
    is_date, filler = _matches(graph, column, ISO_DATE), np.array([["1970-01-01"]], object)
    seconds = graph.on_rows(graph.add("Where", is_date, column, filler), filler, lambda text: _seconds(graph, text))
    return graph.add("Where", is_date, seconds, np.nan)


def _matches(graph: Graph, column: str, pattern: str) -> str:
    graph.opset = max(graph.opset, STRING_OPSET)
    return graph.add("RegexFullMatch", column, pattern=pattern)


def _number(graph: Graph, text: str) -> str:
    return graph.add("Cast", text, to=TensorProto.DOUBLE)


def _split(graph: Graph, text: str, delimiter: str, count: int) -> list[str]:
    """The first `count` fields, with "0" for those that are absent."""
    padded = graph.add("StringConcat", text, np.array(f"{delimiter}0" * count, object))
    fields = graph.add("StringSplit", padded, outputs=2, delimiter=delimiter)
    return [graph.add("Gather", fields, place, axis=2) for place in range(count)]


def _seconds(graph: Graph, text: str) -> str:
    for zone in "Z+":  # either says that the time is in UTC
        (text,) = _split(graph, text, zone, 1)
    terms = []
    for delimiter in "T ":  # the time of day follows one of these
        text, time = _split(graph, text, delimiter, 2)
        fields = zip(_split(graph, time, ":", 3), (3600.0, 60.0, 1.0), strict=True)
        terms += [graph.add("Mul", _number(graph, field), unit) for field, unit in fields]
    year, month, day = (_number(graph, field) for field in _split(graph, text, "-", 3))
    return graph.add("Sum", graph.add("Mul", _days(graph, year, month, day), 86_400.0), *terms)


def _days(graph: Graph, year: str, month: str, day: str) -> str:
    """Since 1970. A year counts from March, so that a leap day is its last."""
    is_early = graph.add("Cast", graph.add("Less", month, 3.0), to=TensorProto.DOUBLE)
    year = graph.add("Sub", year, is_early)
    months = graph.add("Add", graph.add("Sub", month, 3.0), graph.add("Mul", is_early, 12.0))
    in_months = graph.add("Floor", graph.add("Add", graph.add("Mul", months, 30.6), 0.5))
    in_years = [
        graph.add("Mul", graph.add("Floor", graph.add("Div", year, period)), days)
        for period, days in [(1.0, 365.0), (4.0, 1.0), (100.0, -1.0), (400.0, 1.0)]
    ]
    return graph.add("Sub", graph.add("Sum", day, in_months, *in_years), float(DAYS_TO_1970))
