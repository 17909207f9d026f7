"""Build an ONNX graph by computing with values that stand for its tensors."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

OPSET = 18
FLOAT, DOUBLE, INT32, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64
# The first version of the file format that has this opset, so that older runtimes open it too.
_IR_VERSION = 8
# Where x86 has no VNNI, two 8-bit products are added in 16 bits, and larger weights could overflow that.
_LARGEST_INT8 = 63

# A size, or the name of one that each call chooses.
Shape = Sequence[int | str]


class Value:
    """A tensor of a graph. It has the methods that the cells' equations use, so they build their own nodes."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __mod__(self, other: Any) -> "Value":
        return self.op("Mod", other)

    def __lt__(self, other: Any) -> "Value":
        return self.op("Less", other)

    def __gt__(self, other: Any) -> "Value":
        return self.op("Greater", other)

    def sigmoid(self) -> "Value":
        return self.op("Sigmoid")

    def tanh(self) -> "Value":
        return self.op("Tanh")

    def relu(self) -> "Value":
        return self.op("Relu")

    def to(self, dtype: int) -> "Value":
        return self.op("Cast", to=dtype)

    def where(self, condition: "Value", other: Any) -> "Value":
        return condition.op("Where", self, other)

    def permute(self, *order: int) -> "Value":
        return self.op("Transpose", perm=order)

    def reshape(self, *shape: int) -> "Value":
        """0 keeps an axis's size."""
        return self.op("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", axes)

    def select(self, axis: int, index: Any) -> "Value":
        return self.op("Gather", index, axis=axis)

    def slice(self, axis: int, start: int, stop: int = 2**62) -> "Value":
        return self.op("Slice", [start], [stop], [axis])

    def chunk(self, count: int, axis: int = -1) -> list["Value"]:
        return [self] if count == 1 else self.graph.node("Split", [self], count, axis=axis, num_outputs=count)

    def sum(self, axis: int) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=0)

    def amax(self, axis: int) -> "Value":
        return self.op("ReduceMax", [axis], keepdims=0)

    def argmax(self, axis: int) -> "Value":
        return self.op("ArgMax", axis=axis, keepdims=0)

    def positions(self, axis: int) -> "Value":
        """0, 1, 2, ... as far as the axis goes."""
        return self.graph.op("Range", 0, self.op("Shape").select(0, axis), 1)


class Graph:
    """With `int8`, matrices are stored in 8 bits with a scale for each row, and multiplied so."""

    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8
        self._numbers = itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        # Functions of the weights alone. A runtime computes them once, as long as no loop holds them.
        self._derived: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        # By `id`, so that a tied matrix is stored once. Holding each tensor keeps its id from being reused.
        self._matrices: dict[int, tuple[Tensor, Value, Value | None]] = {}

    def input(self, name: str, dtype: int, shape: Shape) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: int, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, dtype, shape))

    def constant(self, data: Any) -> Value:
        """Python's whole numbers become int64, and its other numbers fp32."""
        if isinstance(data, Tensor):
            data = data.detach().numpy()
        array = np.asarray(data, np.float32 if type(data) is float else None)
        value = self._new("constant")
        self._constants.append(numpy_helper.from_array(array, value.name))
        return value

    def node(self, kind: str, inputs: Sequence[Any], outputs: int, **attributes: Any) -> list[Value]:
        """An input is a value, data for a constant, or None where an optional one is left out."""
        names = [
            "" if each is None else (each if isinstance(each, Value) else self.constant(each)).name
            for each in inputs
        ]
        results = [self._new(kind) for _ in range(outputs)]
        made = [each.name for each in results]
        # Older ONNX Runtimes name the nodes that they fuse after these, and refuse two of one name.
        self._nodes.append(helper.make_node(kind, names, made, made[0], **attributes))
        return results

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(kind, inputs, 1, **attributes)[0]

    def cat(self, values: Sequence[Any], axis: int) -> Value:
        return self.op("Concat", *values, axis=axis)

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.cat([value.unsqueeze(axis) for value in values], axis)

    def scan(
        self,
        body: Callable[..., Sequence[Value]],
        states: Sequence[Value],
        sequences: Sequence[Value],
        reverse: bool = False,
    ) -> list[Value]:
        """Loop over axis 0 of `sequences`: the final states, and then each step's results stacked in their order.

        `body` takes the states and one step of each sequence, and returns the new states and its results.
        """
        arguments = [self._new("carried") for _ in (*states, *sequences)]
        outer, self._nodes = self._nodes, []
        # A loop's results must be distinct, and made inside it.
        results = [value.op("Identity") for value in body(*arguments)]
        inner, self._nodes = self._nodes, outer
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(each.name) for each in end] for end in (arguments, results)
        )
        return self.node(
            "Scan",
            [*states, *sequences],
            len(results),
            body=helper.make_graph(inner, "step", inputs, outputs),
            num_scan_inputs=len(sequences),
            scan_input_directions=[int(reverse)] * len(sequences),
            scan_output_directions=[int(reverse)] * (len(results) - len(states)),
        )

    def lookup(self, table: Tensor, ids: Value) -> Value:
        stored, scales = self._matrix(table)
        rows = stored.select(0, ids)
        return rows if scales is None else rows.to(FLOAT) * scales.select(0, ids).unsqueeze(-1)

    def linear(self, values: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
        stored, scales = self._matrix(weight)
        transposed = self._new("transposed")
        self._derived.append(helper.make_node("Transpose", [stored.name], [transposed.name], perm=[1, 0]))
        if scales is None:
            product = values.op("MatMul", transposed)
        else:
            integers, scale, zero = self.node("DynamicQuantizeLinear", [values], 3)
            product = integers.op("MatMulInteger", transposed, zero).to(FLOAT) * (scale * scales)
        return product if bias is None else product + bias

    def apply(self, module: nn.Module, values: Value) -> Value:
        """One of torch's plain layers."""
        if isinstance(module, nn.Linear):
            return self.linear(values, module.weight, module.bias)
        if isinstance(module, nn.LayerNorm):
            return values.op("LayerNormalization", module.weight, module.bias, epsilon=module.eps)
        if isinstance(module, nn.Embedding):
            return self.lookup(module.weight, values)
        if isinstance(module, nn.Identity):
            return values
        raise TypeError(f"{type(module).__name__} has no ONNX form")

    def finish(self, name: str) -> onnx.ModelProto:
        nodes = self._derived + self._nodes
        domains = sorted({node.domain for node in nodes} - {""})
        return helper.make_model(
            helper.make_graph(nodes, name, self._inputs, self._outputs, self._constants),
            opset_imports=[
                helper.make_opsetid("", OPSET),
                *(helper.make_opsetid(each, 1) for each in domains),
            ],
            ir_version=_IR_VERSION,
            producer_name="nlp-lstm",
        )

    def _matrix(self, tensor: Tensor) -> tuple[Value, Value | None]:
        if id(tensor) not in self._matrices:
            if self.int8:
                integers, scales = quantize(tensor)
                self._matrices[id(tensor)] = tensor, self.constant(integers), self.constant(scales)
            else:
                self._matrices[id(tensor)] = tensor, self.constant(tensor), None
        return self._matrices[id(tensor)][1:]

    def _new(self, hint: str) -> Value:
        return Value(self, f"{hint}_{next(self._numbers)}")


def quantize(weight: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """8-bit integers, and the scales that they share along `axis`."""
    scales = weight.abs().amax(axis, keepdim=True).clamp(min=1e-20) / _LARGEST_INT8
    return (weight / scales).round().to(torch.int8), scales.squeeze(axis)
