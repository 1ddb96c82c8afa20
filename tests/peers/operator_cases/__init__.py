"""Small models for check_operators.py. Each module here has `cases(rng)`, which yields `Case`s.

    def cases(rng: Rng) -> Iterator[Case]:
        x = floats(rng, 2, 3)
        yield single("ReduceSum", x, constant([1]), keepdims=0, opset=13)
        yield single("Swish", x, opset=24).by_reference()
        yield single("Gather", x, np.array(5)).refused("out of range")
        yield graph("twice", [node("Add", "x x", "y")], {"x": x}, "y").expecting(2 * x).within(0)

The expected values are onnxruntime's unless the case says otherwise.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

__all__ = ["Array", "Case", "Iterator", "Rng", "constant", "floats", "graph", "integers", "node", "single"]

Array = NDArray[Any]
Rng = np.random.Generator
OPSET = 22


@dataclass(frozen=True)
class Constant:
    """An operand that is stored in the model, where a bare array is given at run time."""

    array: Array


Operand = Array | np.generic | Constant


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Array]
    expected: Callable[[], Sequence[Array]] | None = None
    # The relative and the absolute tolerance. By default they follow the type, and integers are exact.
    tolerance: tuple[float, float] | None = None
    refusal: str | None = None
    check: Callable[..., bool | np.bool_] | None = None

    def named(self, name: str) -> Self:
        return replace(self, name=name)

    def within(self, relative: float, absolute: float = 0) -> Self:
        return replace(self, tolerance=(relative, absolute))

    def expecting(self, *outputs: ArrayLike) -> Self:
        return replace(self, expected=lambda: [np.asarray(output) for output in outputs])

    def by_reference(self) -> Self:
        """Expects what onnx's reference implementation gives."""

        def evaluate() -> list[Array]:
            return [np.asarray(output) for output in ReferenceEvaluator(self.model).run(None, self.inputs)]

        return replace(self, expected=evaluate)

    def like(self, other: "Case") -> Self:
        """Expects what is expected of another case, such as the same one in a newer opset."""
        return replace(self, expected=other.expected_outputs)

    def refused(self, message: str) -> Self:
        """Expects an error that contains `message`."""
        return replace(self, refusal=message)

    def satisfying(self, check: Callable[..., bool | np.bool_]) -> Self:
        """Expects only that `check(*outputs)` is true."""
        return replace(self, check=check)

    def expected_outputs(self) -> Sequence[Array]:
        if self.expected:
            return self.expected()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return list(session.run(None, self.inputs))


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Constant:
    """Python's integers become int64, and its floats float32."""
    array = np.asarray(values, dtype)
    is_python_float = dtype is None and array.dtype == np.float64 and not hasattr(values, "dtype")
    return Constant(array.astype(np.float32) if is_python_float else array)


def floats(rng: Rng, *shape: int, low: float = -1, high: float = 1, dtype: DTypeLike = np.float32) -> Array:
    return np.asarray(rng.uniform(low, high, shape), dtype)


def integers(rng: Rng, *shape: int, low: int = -9, high: int = 9, dtype: DTypeLike = np.int64) -> Array:
    """From `low` to `high`, both included."""
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def node(operator: str, inputs: str, outputs: str, /, **attributes: Any) -> onnx.NodeProto:
    """Names are parted by spaces, and `_` omits one. An operator may have a domain: `com.microsoft.Gelu`."""
    domain, _, operator = operator.rpartition(".")
    reads, writes = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    made = helper.make_node(operator, reads, writes, domain=domain)
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            made.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value)))
        elif isinstance(value, list) and not value:
            made.attribute.append(helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS))
        elif value is not None:
            made.attribute.append(helper.make_attribute(name, value))
    return made


def graph(
    name: str,
    nodes: Sequence[onnx.NodeProto],
    operands: Mapping[str, Operand],
    outputs: str,
    opset: int = OPSET,
    functions: Sequence[onnx.FunctionProto] = (),
) -> Case:
    """A model of `nodes`, whose `outputs` are named as for `node`."""
    inputs = {key: np.asarray(value) for key, value in operands.items() if not isinstance(value, Constant)}
    weights = {key: value.array for key, value in operands.items() if isinstance(value, Constant)}
    body = helper.make_graph(
        nodes,
        "case",
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for key, array in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in outputs.split() if key != "_"],
        [numpy_helper.from_array(array, key) for key, array in weights.items()],
    )
    domains = {each.domain: 1 for each in nodes} | {each.domain: 1 for each in functions} | {"": opset}
    imports = [helper.make_opsetid(domain, version) for domain, version in domains.items()]
    return Case(
        name, helper.make_model(body, opset_imports=imports, functions=functions, ir_version=10), inputs
    )


def single(
    operator: str, *operands: Operand | None, opset: int = OPSET, outputs: int | str = 1, **attributes: Any
) -> Case:
    """A model of one node. `None` omits an operand or an attribute. `outputs` is a count, or names."""
    given = {f"x{at}": operand for at, operand in enumerate(operands) if operand is not None}
    reads = " ".join(f"x{at}" if f"x{at}" in given else "_" for at in range(len(operands)))
    writes = outputs if isinstance(outputs, str) else " ".join(f"y{at}" for at in range(outputs))
    settings = [f"{key}={value!s:.40}" for key, value in attributes.items() if value is not None]
    name = f"{operator}-{opset}({', '.join([*map(describe, operands), *settings])})"
    return graph(name, [node(operator, reads, writes, **attributes)], given, writes, opset)


def describe(operand: Operand | None) -> str:
    if operand is None:
        return "_"
    if not isinstance(operand, Constant):
        return f"{operand.dtype}{list(operand.shape)}"
    return f"constant {operand.array.tolist() if operand.array.size <= 4 else describe(operand.array)}"
