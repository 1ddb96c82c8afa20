"""Float operators between dequantisations and quantisations, fused, against onnxruntime unfused.

Scales are powers of two wherever a product sums floats, so that both are exact.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from . import Case, Iterator, Operand, Rng, constant, floats, graph, integers, node
from .quantized import BYTES, levels, scales


def powers(rng: Rng, *shape: int) -> Any:
    return np.asarray(2.0 ** integers(rng, *shape, low=-7, high=-5), np.float32)


class Draft:
    """A model whose operands are dequantised."""

    def __init__(self, rng: Rng) -> None:
        self.rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.operands: dict[str, Operand] = {}

    def source(
        self, name: str, dtype: DTypeLike, *shape: int, axis: int | None = None, is_weight: bool = False
    ) -> "Draft":
        values, lines = levels(self.rng, dtype, *shape), () if axis is None else (shape[axis],)
        self.operands[f"{name}_q"] = constant(values) if is_weight else values
        self.operands[f"{name}_s"] = constant(powers(self.rng, *lines))
        self.operands[f"{name}_z"] = constant(levels(self.rng, dtype, *lines))
        return self.then("DequantizeLinear", f"{name}_q {name}_s {name}_z", name, axis=axis)

    def given(self, **operands: Operand) -> "Draft":
        self.operands |= operands
        return self

    def then(self, operator: str, inputs: str, output: str = "y", **attributes: Any) -> "Draft":
        self.nodes.append(node(operator, inputs, output, **attributes))
        return self

    def cases(self, name: str, dtype: DTypeLike, scale: float) -> Iterator[Case]:
        """With `y` as it is, quantised to a scale of its own, and quantised as `a` was."""
        yield graph(name, self.nodes, self.operands, "y")
        own = {"y_s": constant(scale), "y_z": constant(levels(self.rng, dtype))}
        for like in "ya":
            nodes = [*self.nodes, node("QuantizeLinear", f"y {like}_s {like}_z", "q")]
            yield graph(f"{name}, quantised as {like}", nodes, self.operands | own, "q")


def products(rng: Rng) -> Iterator[Case]:
    filters: Sequence[tuple[tuple[int, ...], int]] = [
        ((19, 18, 3, 3), 1),
        ((18, 1, 3, 3), 18),
        ((6, 9, 1, 1), 2),
    ]
    for (a_type, b_type), (shape, group) in zip(product(BYTES, BYTES), [*filters, filters[1]], strict=True):
        draft = (
            Draft(rng).source("a", a_type, 2, 18, 9, 11).source("b", b_type, *shape, axis=0, is_weight=True)
        )
        # The second is no multiple of the scale of the sums.
        bias = integers(rng, shape[0], low=-99, high=99, dtype=np.float32) / (64 if group == 1 else 2**15)
        draft.given(bias=constant(bias), low=constant(-1.3), high=constant(6.0))
        draft.then("Conv", "a b bias", "c", group=group, pads=[1] * 4).then("Clip", "c low high")
        yield from draft.cases(f"Conv {shape} {a_type.__name__} {b_type.__name__}", a_type, 1 / 16)

        draft = Draft(rng).source("a", a_type, 2, 3, 7, 20).source("b", b_type, 2, 3, 17, 20)
        draft.then("Transpose", "b", "t", perm=[0, 1, 3, 2]).then("MatMul", "a t")
        yield from draft.cases(f"MatMul of activations {a_type.__name__} {b_type.__name__}", b_type, 1 / 4)
    for axis in [0, 1]:
        draft = (
            Draft(rng).source("a", np.uint8, 5, 33).source("b", np.int8, 21, 33, axis=axis, is_weight=True)
        )
        draft.given(bias=constant(powers(rng, 21)), skip=powers(rng, 5, 21))
        draft.then("Gemm", "a b bias", "c", transB=1).then("Add", "c skip", "d").then("Relu", "d")
        yield from draft.cases(f"Gemm with scales along {axis}", np.uint8, 1 / 4)
    draft = Draft(rng).source("b", np.int8, 7, 3, 3, 3, axis=0, is_weight=True).then("Conv", "x b")
    yield graph("only weights", draft.nodes, draft.operands | {"x": powers(rng, 1, 3, 8, 8)}, "y")

    for operator, x, weights, channels in [
        ("MatMulInteger", (2, 40, 70), (70, 50), (50,)),
        ("ConvInteger", (1, 4, 30), (5, 4, 3), (5, 1)),
    ]:
        draft = Draft(rng).given(x=floats(rng, *x), w=constant(levels(rng, np.uint8, *weights)))
        draft.given(w_z=constant(100, np.uint8), w_s=constant(scales(rng, *channels)))
        draft.then("DynamicQuantizeLinear", "x", "q s z").then(operator, "q w z w_z", "sums")
        draft.then("Cast", "sums", "floats", to=1).then("Mul", "s w_s", "scale").then(
            "Mul", "floats scale", "p"
        )
        draft.given(bias=constant(floats(rng, *channels))).then("Add", "bias p", "b").then("Tanh", "b")
        yield graph(f"dynamic {operator}", draft.nodes, draft.operands, "y")


def others(rng: Rng) -> Iterator[Case]:
    window = {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0], "strides": [2, 1]}
    steps: list[tuple[str, str, dict[str, Any]]] = [
        ("Add", "a b", {}),
        ("Sub", "a b", {}),
        ("Mul", "a row", {}),
        ("LeakyRelu", "a", {"alpha": 0.25}),
        ("MaxPool", "a", window),
        ("AveragePool", "a", window),
        ("GlobalAveragePool", "a", {}),
        ("Concat", "a a", {"axis": 1}),
        ("Concat", "a b", {"axis": 2}),
        ("Transpose", "a", {}),
    ]
    for (operator, inputs, attributes), dtype in product(steps, [np.int8, np.uint16]):
        draft = Draft(rng).source("a", dtype, 2, 19, 8, 8).source("b", np.uint8, 2, 19, 8, 8)
        draft.source("row", dtype, 8).then(operator, inputs, **attributes)
        yield from draft.cases(f"{operator}({inputs}) {dtype.__name__}", np.uint8, 0.0371)
    moves: list[tuple[str, list[Any], dict[str, Any]]] = [
        ("Gather", [integers(rng, 2, 3, low=-9, high=8)], {}),
        ("Gather", [np.array(3)], {"axis": 1}),
        ("Reshape", [constant([9, 1, 4, 5])], {}),
        ("Slice", [constant([7]), constant([1]), constant([0]), constant([-2])], {}),
        ("Transpose", [], {}),
    ]
    for axis, (operator, operands, attributes) in product([None, 0, 1], moves):
        named = {f"x{at}": operand for at, operand in enumerate(operands)}
        draft = Draft(rng).source("a", np.int8, 9, 20, axis=axis, is_weight=True).given(**named)
        draft.then(operator, " ".join(["a", *named]), **attributes)
        yield graph(
            f"{operator} {attributes} of a table with scales along {axis}", draft.nodes, draft.operands, "y"
        )


def networks(rng: Rng) -> Iterator[Case]:
    """Large enough for several tiles, which write into a concatenation and read slices of it."""
    draft = Draft(rng).source("a", np.uint8, 1, 24, 40, 37).given(split=constant([19, 53]))
    for name, shape, group in [("wide", (48, 24, 3, 3), 1), ("thin", (24, 1, 3, 3), 24)]:
        draft.source(f"{name}_w", np.int8, *shape, axis=0, is_weight=True)
        draft.then("Conv", f"a {name}_w", name, group=group, pads=[1] * 4)
    draft.then("Concat", "wide thin", "joined", axis=1).given(s=constant(1.0), z=constant(-3, np.int8))
    draft.then("QuantizeLinear", "joined s z", "levels").then("DequantizeLinear", "levels s z", "floats")
    draft.then("Split", "floats split", "left right", axis=1).source(
        "w", np.int8, 19, 53, 1, 1, is_weight=True
    )
    draft.then("Conv", "right w", "p").then("Add", "p left")
    yield from draft.cases("concatenated and split", np.int8, 64.0)

    def branch(operator: str, inputs: str) -> onnx.GraphProto:
        output = onnx.helper.make_tensor_value_info(operator, onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph([node(operator, inputs, operator)], operator, [], [output])

    # The branch that is not taken would fail.
    draft = Draft(rng).source("a", np.uint8, 4, 9).source("b", np.int8, 9, 9, is_weight=True)
    draft.given(condition=np.array(True), rows=np.array([0, 1, 2, 99]))
    draft.then("If", "condition", then_branch=branch("MatMul", "a b"), else_branch=branch("Gather", "b rows"))
    yield graph("in branches", draft.nodes, draft.operands, "y")


def cases(rng: Rng) -> Iterator[Case]:
    yield from networks(rng)
    yield from products(rng)
    yield from others(rng)
