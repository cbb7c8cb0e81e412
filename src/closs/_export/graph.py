"""Builds ONNX graphs from expressions. All arithmetic is in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from .._types import Floats

MIN_OPSET = 13  # the first in which Softmax works along one axis
MAX_BYTES = 2**31  # of a protocol buffer

Operand = str | ArrayLike  # the name of a tensor, or a constant


def check_size(size: int, what: str) -> None:
    if size >= MAX_BYTES:
        raise ValueError(
            f"ONNX holds the {what} in {size / 1e9:,.1f} GB of dense tables, and a file can hold "
            f"{MAX_BYTES / 1e9:.1f} GB. Use fewer features, or for a kernel set n_components."
        )


class Graph:
    """Nodes and constants, whose names all start with `prefix`."""

    def __init__(self, prefix: str, opset: int) -> None:
        if opset < MIN_OPSET:
            raise ValueError(f"closs.onnx needs a target_opset of at least {MIN_OPSET}. Got {opset}.")
        self.prefix, self.opset = prefix, opset
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray[Any, Any]] = {}
        self.input_widths: dict[str, int] = {}
        self.input_types: dict[str, int] = {}  # of the inputs that are read
        self.imputed_text: dict[str, str] = {}  # the tensors that a text was filled into, and the input of each
        self.outputs: list[ValueInfoProto] = []

    def input(self, name: str, width: int) -> None:
        """Offers an input. It becomes part of the model only if it is read."""
        self.input_widths[name] = width

    def read(self, tensor: str, element_type: int) -> str:
        """Notes the type that a tensor must have, in case it is an input."""
        if tensor in self.imputed_text and element_type != TensorProto.STRING:
            raise ValueError(
                f"A SimpleImputer fills the numbers of column {self.imputed_text[tensor]!r} with text, and an ONNX "
                "tensor has one type. Give that column an imputer of its own."
            )
        if tensor in self.input_widths and self.input_types.setdefault(tensor, element_type) != element_type:
            raise ValueError(
                f"The column {tensor!r} is read both as text and as numbers, and an ONNX input has one type."
            )
        return tensor

    def output(self, name: str, tensor: str, element_type: int, shape: Sequence[str | int]) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor], [name], f"{self.prefix}_{name}"))
        self.outputs.append(helper.make_tensor_value_info(name, element_type, shape))

    def model(self) -> ModelProto:
        taken = {"", *self.constants, *(name for node in self.nodes for name in node.output)}
        if clashes := taken & self.input_types.keys():
            raise ValueError(f"An ONNX input cannot be called {min(clashes)!r}. Rename that column, and fit again.")
        check_size(sum(array.nbytes for array in self.constants.values()), "model")
        inputs = [
            helper.make_tensor_value_info(name, self.input_types[name], ["n", width])
            for name, width in self.input_widths.items()
            if name in self.input_types
        ]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        standard = [helper.make_opsetid("", self.opset)]
        others = [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in self.nodes} - {""})]
        return helper.make_model(
            helper.make_graph(self.nodes, self.prefix, inputs, self.outputs, constants),
            opset_imports=standard + others,
            ir_version=helper.find_min_ir_version_for(standard),  # the newest would shut out older runtimes
            producer_name="closs",
        )

    def add(self, operator: str, *operands: Operand, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node, and returns the name of its first output."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        name = f"{self.prefix}_{operator}{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(operator, inputs, [f"{name}_{k}" for k in range(outputs)], name, **attributes)
        )
        return f"{name}_0"

    def constant(self, values: ArrayLike) -> str:
        name, array = f"{self.prefix}_constant{len(self.constants)}", np.asarray(values)
        self.constants[name] = array.astype({"i": np.int64, "f": np.float64}.get(array.dtype.kind, array.dtype))
        return name

    def columns(self, table: str, indices: ArrayLike) -> str:
        return self.add("Gather", table, indices, axis=1)

    def concat(self, tables: Sequence[str]) -> str:
        return tables[0] if len(tables) == 1 else self.add("Concat", *tables, axis=1)

    def row_count(self, table: str) -> str:
        return self.add("Slice", self.add("Shape", table), [0], [1])

    def is_nan(self, tensor: str) -> str:
        return self.add("Not", self.add("Equal", tensor, tensor))

    def rounded_to_float32(self, tensor: str) -> str:
        return self.add("Cast", self.add("Cast", tensor, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)

    def on_rows(self, table: str, filler: np.ndarray[Any, Any], function: Callable[[str], str]) -> str:
        """`function(table)`, for operators that fail on an empty batch. They then get the one row of `filler`."""
        count = self.row_count(table)
        padded = self.add("Concat", table, self.add("Slice", filler, count, [1]), axis=0)
        return self.add("Slice", function(padded), [0], count)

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
