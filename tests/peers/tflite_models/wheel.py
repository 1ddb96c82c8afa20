"""The tflite-micro wheel's schema and interpreter."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

__all__ = ["Array", "decode", "encode", "random_inputs", "run", "run_layers", "schema"]

Array = NDArray[Any]

TYPES = ["FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64"]
DTYPES = {getattr(schema.TensorType, name): np.dtype(name.lower()) for name in TYPES}
ARENA_BYTES = 1 << 23


def decode(file: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(file, 0)


def encode(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def random_values(rng: np.random.Generator, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return np.asarray(rng.normal(0, 1.5, shape), dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def random_inputs(file: bytes, rng: np.random.Generator) -> list[Array]:
    graph = schema.Model.GetRootAs(file).Subgraphs(0)
    tensors = [graph.Tensors(graph.Inputs(at)) for at in range(graph.InputsLength())]
    return [
        random_values(
            rng, [tensor.Shape(axis) for axis in range(tensor.ShapeLength())], DTYPES[tensor.Type()]
        )
        for tensor in tensors
    ]


def invoke(file: bytes, inputs: Sequence[Array]) -> Any:
    config = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_bytes(file, arena_size=ARENA_BYTES, intrepreter_config=config)
    for position, values in enumerate(inputs):
        interpreter.set_input(values, position)
    interpreter.invoke()
    return interpreter


def run(file: bytes, inputs: Sequence[Array]) -> list[Array]:
    """The model's outputs."""
    interpreter = invoke(file, inputs)
    outputs = schema.Model.GetRootAs(file).Subgraphs(0).OutputsLength()
    return [np.array(interpreter.get_output(position)) for position in range(outputs)]


def run_layers(file: bytes, inputs: Sequence[Array]) -> dict[int, Array]:
    """Each operator's output, by the number of its tensor."""
    interpreter, graph = invoke(file, inputs), schema.Model.GetRootAs(file).Subgraphs(0)
    tensors = [graph.Operators(at).Outputs(0) for at in range(graph.OperatorsLength())]
    return {tensor: np.array(interpreter.GetTensor(tensor, 0)["tensor_data"]) for tensor in tensors}
