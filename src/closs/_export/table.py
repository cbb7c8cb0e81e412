"""The columns that a step of a pipeline receives, as tensors of a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from onnx import TensorProto

from .._estimators.classifier import column_names
from .._tables.estimator import TabularMCL
from .graph import Graph


@dataclass(frozen=True)
class Table:
    """Either one tensor for each column, or one tensor of numbers for them all. Each has a row for each sample.

    A fitted pipeline does not record which of its inputs were text, so an input gets its type when a step reads it.
    """

    graph: Graph
    tensors: Sequence[str]
    width: int

    @classmethod
    def of_inputs(cls, graph: Graph, first_step: Any) -> Self:
        """The inputs of a graph, whose rows go to `first_step`. A vectorizer of text counts no features."""
        if hasattr(first_step, "feature_names_in_") or isinstance(first_step, TabularMCL):
            names = column_names(first_step)
            for name in names:
                graph.input(name, 1)
            return cls(graph, names, len(names))
        width = getattr(first_step, "n_features_in_", 1)
        graph.input("X", width)
        return cls(graph, ["X"], width)

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> Self:
        """The tables side by side."""
        graph, width = tables[0].graph, sum(table.width for table in tables)
        if all(table.is_split for table in tables):
            return cls(graph, [tensor for table in tables for tensor in table.tensors], width)
        return cls(graph, [graph.concat([table.numbers() for table in tables])], width)

    @property
    def is_split(self) -> bool:
        return len(self.tensors) == self.width

    def select(self, columns: Iterable[int]) -> "Table":
        places = list(columns)
        if self.is_split:
            return Table(self.graph, [self.tensors[place] for place in places], len(places))
        return Table(self.graph, [self.graph.columns(self.numbers(), places)], len(places))

    def numbers(self) -> str:
        """All the columns, as one tensor of doubles."""
        return self.graph.concat([self.graph.read(tensor, TensorProto.DOUBLE) for tensor in self.tensors])

    def text(self, column: int) -> str:
        """One column, as a tensor of strings."""
        if not self.is_split:
            raise ValueError(
                "A tensor has one type, so a column of text must be an input of its own. Fit on a DataFrame, and give "
                "its text straight to the step that encodes it."
            )
        return self.graph.read(self.tensors[column], TensorProto.STRING)
