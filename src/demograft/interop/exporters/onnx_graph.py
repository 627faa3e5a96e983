"""Tracing NumPy code into an ONNX graph, so that a network is written only once.

A `Value` stands in for a float32 matrix with a row for each observation of the batch. NumPy hands
it whatever is done to it, by its dispatch protocols, and it records that as nodes.
"""

from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # of 2022, which every current runtime reads
OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul",
    "equal": "Equal", "exp": "Exp", "tanh": "Tanh",
}  # fmt: skip


class Graph:
    def __init__(self) -> None:
        self._graph = helper.make_graph([], "policy", [], [])
        self._constants: dict[tuple[Any, ...], str] = {}  # their names, by their contents

    def input(
        self, name: str, width: int, dtype: type = np.float32, size: tuple[int, ...] = ()
    ) -> "Value":
        """An image has a `size`, and its channels are its `width`."""
        self._graph.input.append(_described(name, dtype, (*size, width)))
        return Value(self, name, width)

    def output(self, name: str, value: "Value", dtype: type, shape: tuple[int, ...]) -> None:
        """Give `value` with this type and `shape` of a row."""
        self._graph.output.append(_described(name, dtype, shape))
        shaped = value.astype(dtype).op("Reshape", np.array([0, *shape]))
        self._graph.node.append(helper.make_node("Identity", [shaped.name], [name]))

    def op(self, kind: str, inputs: Any, width: int, **attributes: Any) -> "Value":
        """An input that is no `Value` is a constant: int64 if it is an array of those, and else
        float32."""
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        name = f"{kind.lower()}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [name], **attributes))
        return Value(self, name, width)

    def _constant(self, value: Any) -> str:
        is_index = isinstance(value, np.ndarray) and value.dtype == np.int64
        array = value if is_index else np.asarray(value, np.float32)
        if (key := (is_index, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = f"constant_{len(self._constants)}"
            self._graph.initializer.append(numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            self._graph, producer_name="demograft", opset_imports=opsets, ir_version=IR_VERSION
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model


def _described(name: str, dtype: type, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


class Value(NDArrayOperatorsMixin):
    """It has what policies use of an array. Indexing, joining and splitting are by columns."""

    def __init__(self, graph: Graph, name: str, width: int) -> None:
        self.graph, self.name, self.shape = graph, name, (-1, width)

    def op(self, kind: str, *others: Any, width: int | None = None, **attributes: Any) -> "Value":
        width = self.shape[1] if width is None else width
        return self.graph.op(kind, [self, *others], width, **attributes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> "Value":
        inputs = tuple(each if isinstance(each, Value) else np.float32(each) for each in inputs)
        widths = [each.shape[-1] for each in inputs if each.shape]
        width = widths[-1] if ufunc is np.matmul else max(widths)
        return self.graph.op(OPERATORS[ufunc.__name__], inputs, width)

    def __array_function__(self, function: Any, types: Any, arguments: Any, _: Any) -> Any:
        if function is np.split:
            size = self.shape[1] // arguments[1]
            return [self[:, start : start + size] for start in range(0, self.shape[1], size)]
        if function not in (np.concatenate, np.hstack):
            return NotImplemented
        parts = [each.astype(np.float32) for each in arguments[0] if each.shape[1]]
        return self.graph.op("Concat", parts, sum(each.shape[1] for each in parts), axis=1)

    def __getitem__(self, index: tuple[Any, Any]) -> "Value":
        columns = np.arange(self.shape[1])[index[1]]
        if isinstance(index[1], slice) and len(columns):  # which runtimes copy in one piece
            ends = np.array([columns[:1], columns[-1:] + 1, [1]])
            return self.op("Slice", *ends, width=len(columns))
        return self.op("Gather", columns, width=len(columns), axis=1)

    def reshape(self, rows: int, width: int) -> "Value":
        return self.op("Reshape", np.array([rows, width]), width=width)

    def clip(self, low: Any, high: Any = None) -> "Value":
        above = self if low is None else self.op("Max", low)
        return above if high is None else above.op("Min", high)

    def argmax(self, axis: int, keepdims: bool) -> "Value":
        return self.op("ArgMax", width=1, axis=axis, keepdims=keepdims)

    def astype(self, dtype: type) -> "Value":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
