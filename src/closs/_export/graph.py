"""Builds ONNX graphs from expressions. All arithmetic is in float64."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, helper

from .._types import Floats

LEAST_OPSET = 13  # the first in which Softmax works along one axis
MOST_BYTES = 2**31  # of a protocol buffer

Operand = str | ArrayLike  # the name of a tensor, or a constant


class Graph:
    """Nodes and constants, whose names all start with `prefix`."""

    def __init__(self, prefix: str, opset: int) -> None:
        if opset < LEAST_OPSET:
            raise ValueError(f"closs.onnx needs a target_opset of at least {LEAST_OPSET}. Got {opset}.")
        self.prefix, self.opset = prefix, opset
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray[Any, Any]] = {}

    def add(self, operator: str, *operands: Operand, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node, and returns the name of its first output."""
        inputs = [self._named(operand) for operand in operands]
        name = f"{self.prefix}_{operator}{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(operator, inputs, [f"{name}_{k}" for k in range(outputs)], name, **attributes)
        )
        return f"{name}_0"

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        name, array = f"{self.prefix}_constant{len(self.constants)}", np.asarray(operand)
        self.constants[name] = array.astype({"i": np.int64, "f": np.float64}.get(array.dtype.kind, array.dtype))
        return name

    def columns(self, table: str, indices: ArrayLike) -> str:
        return self.add("Gather", table, indices, axis=1)

    def affine(self, table: str, matrix: Floats, offset: ArrayLike) -> str:
        return self.add("Add", self.add("MatMul", table, matrix), offset)

    def sum(self, tensor: str, axis: int = 1) -> str:
        return self.add("ReduceSum", tensor, [axis])

    def max(self, tensor: str, axis: int = 1) -> str:
        return self.add("ReduceMax", tensor, [axis]) if self.opset >= 18 else self.add("ReduceMax", tensor, axes=[axis])

    def softmax(self, table: str) -> str:
        return self.add("Softmax", table, axis=1)

    def log_sum_exp(self, tensor: str, axis: int = 1) -> str:
        top = self.max(tensor, axis)
        return self.add("Add", top, self.add("Log", self.sum(self.add("Exp", self.add("Sub", tensor, top)), axis)))

    def log_add_exp(self, first: Operand, second: Operand) -> str:
        below = self.add("Neg", self.add("Abs", self.add("Sub", first, second)))
        return self.add(
            "Add", self.add("Max", first, second), self.add("Log", self.add("Add", self.add("Exp", below), 1.0))
        )
