"""A model as plain lists, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .wheel import Array, encode, schema

OPTIONS = {
    "ADD": "AddOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MUL": "MulOptions",
    "PACK": "PackOptions",
    "REDUCE_MAX": "ReducerOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SHAPE": "ShapeOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
}


@dataclass(eq=False)
class Tensor:
    values: Array
    """A constant's, or else a sample."""
    scales: Sequence[float] = ()
    zero_point: int = 0
    axis: int = 0
    is_constant: bool = False

    @property
    def shape(self) -> list[int]:
        return list(self.values.shape)

    @property
    def is_float(self) -> bool:
        return bool(self.values.dtype == np.float32)

    def real(self) -> Array:
        """The numbers that the values stand for."""
        return (self.values.astype(np.float64) - self.zero_point) * (self.scales[0] if self.scales else 1)


@dataclass
class Operator:
    name: str
    inputs: list[Tensor | None]
    output: Tensor
    options: dict[str, Any] = field(default_factory=dict)


def integers(values: Any) -> Tensor:
    return Tensor(np.array(values, np.int32), is_constant=True)


def write(operators: Sequence[Operator], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    operands = [tensor for operator in operators for tensor in (*operator.inputs, operator.output) if tensor]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys([*inputs, *operands]))}
    names = sorted({operator.name for operator in operators})

    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes = [operator_code(name) for name in names]
    graph.tensors = [tensor_table(tensor, f"t{number}", model.buffers) for tensor, number in numbers.items()]
    graph.inputs, graph.outputs = ([numbers[tensor] for tensor in ports] for ports in (inputs, outputs))
    graph.operators = [operator_table(operator, names, numbers) for operator in operators]
    return encode(model)


def operator_code(name: str) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, name)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    return code


def tensor_table(tensor: Tensor, name: str, buffers: list[Any]) -> Any:
    table = schema.TensorT()
    table.name, table.shape = name, tensor.shape
    table.type = getattr(schema.TensorType, tensor.values.dtype.name.upper())
    if tensor.is_constant:
        table.buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = np.frombuffer(tensor.values.tobytes(), np.uint8)
    elif tensor.shape[:1] == [1]:
        table.shapeSignature = [-1, *tensor.shape[1:]]
    if tensor.scales:
        table.quantization = schema.QuantizationParametersT()
        table.quantization.scale = np.array(tensor.scales, np.float32)
        table.quantization.zeroPoint = np.full(len(tensor.scales), tensor.zero_point, np.int64)
        table.quantization.quantizedDimension = tensor.axis
    return table


def operator_table(operator: Operator, names: list[str], numbers: dict[Tensor, int]) -> Any:
    table = schema.OperatorT()
    table.opcodeIndex = names.index(operator.name)
    table.inputs = [numbers[tensor] if tensor else -1 for tensor in operator.inputs]
    table.outputs = [numbers[operator.output]]
    if operator.options:
        table.builtinOptionsType = getattr(schema.BuiltinOptions, OPTIONS[operator.name])
        table.builtinOptions = getattr(schema, OPTIONS[operator.name] + "T")(**operator.options)
    return table
