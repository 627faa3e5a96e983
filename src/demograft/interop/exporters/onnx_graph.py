"""Building an ONNX graph from expressions that read like NumPy's."""

from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # of 2022, which every current runtime reads
BATCH = "batch"


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}  # by their contents
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, width: int) -> "Value":
        self._inputs.append(_described(name, np.float32, (width,)))
        return Value(self, name)

    def output(self, name: str, value: "Value", dtype: type, shape: tuple[int, ...]) -> None:
        """Give `value`, which has a row for each input, with this type and `shape` of a row."""
        self._outputs.append(_described(name, dtype, shape))
        shaped = self.op("Reshape", value.astype(dtype), np.array([0, *shape], np.int64))
        self._nodes.append(helper.make_node("Identity", [shaped.name], [name]))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Value":
        """An input that is no `Value` is a constant: int64 if it is an array of those, and else
        float32."""
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        name = f"{kind.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], **attributes))
        return Value(self, name)

    def _constant(self, value: Any) -> str:
        is_index = isinstance(value, np.ndarray) and value.dtype == np.int64
        array = value if is_index else np.asarray(value, np.float32)
        key = (is_index, array.shape, array.tobytes())
        if key not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[key] = numpy_helper.from_array(array, name)
        return self._constants[key].name

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        constants = list(self._constants.values())
        model = helper.make_model(
            helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, constants),
            producer_name="demograft",
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model


def _described(name: str, dtype: type, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, [BATCH, *shape])


@dataclass(frozen=True)
class Value:
    """A matrix in a graph, with a row for each observation of the batch."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    __add__ = partialmethod(op, "Add")
    __sub__ = partialmethod(op, "Sub")
    __mul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")
    __matmul__ = partialmethod(op, "MatMul")

    def __getitem__(self, columns: Any) -> "Value":
        """Some columns, by a slice with both its ends or by their numbers."""
        if isinstance(columns, slice):
            start, stop, axis = np.array([[columns.start], [columns.stop], [1]], np.int64)
            return self.op("Slice", start, stop, axis)
        return self.op("Gather", np.asarray(columns, np.int64), axis=1)

    def split(self, parts: int, width: int) -> list["Value"]:
        return [self[part * width : (part + 1) * width] for part in range(parts)]

    def clip(self, low: Any, high: Any) -> "Value":
        return self.op("Max", low).op("Min", high)

    def astype(self, dtype: type) -> "Value":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def join(parts: list[Value]) -> Value:
    """Side by side."""
    return parts[0].op("Concat", *parts[1:], axis=1) if len(parts) > 1 else parts[0]
