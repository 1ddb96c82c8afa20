"""ONNX's quantised operators, one at a time."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto

from . import Array, Case, Iterator, Rng, constant, floats, graph, integers, node, single

BYTES = [np.uint8, np.int8]


def levels(rng: Rng, dtype: DTypeLike, *shape: int) -> Array:
    """Integers from the whole range of the type."""
    limits = np.iinfo(np.dtype(dtype).name)
    return integers(rng, *shape, low=limits.min, high=limits.max, dtype=dtype)


def scales(rng: Rng, *shape: int) -> Array:
    return floats(rng, *shape, low=0.004, high=0.012)


def conversions(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 3, 10, 37, low=-2, high=2)
    forms = [((), None, None), ((1,), None, None), ((10,), None, None), ((3,), 0, None), ((37,), -1, None)]
    blocked = [((3, 3, 37), 1, 4), ((3, 10, 3), 2, 16), ((1, 10, 37), 0, 5)]
    for dtype, (shape, axis, block) in product([*BYTES, np.uint16, np.int16], [*forms, *blocked]):
        scale, zero, q = scales(rng, *shape), levels(rng, dtype, *shape), levels(rng, dtype, *x.shape)
        yield single("QuantizeLinear", x, scale, zero, axis=axis, block_size=block)
        yield single("DequantizeLinear", q, scale, zero, axis=axis, block_size=block).within(0)
    extremes = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf], np.float32)
    yield single("QuantizeLinear", extremes, constant(1.0), constant(3, np.int8), opset=10)
    yield single("QuantizeLinear", x, constant(0.01))
    yield single("QuantizeLinear", x, constant(0.01), output_dtype=TensorProto.INT16)
    yield single("QuantizeLinear", floats(rng, 0, 3), constant(0.01))
    yield single("DequantizeLinear", levels(rng, np.int32, 5, 4), scales(rng, 4)).within(0)
    yield single("DequantizeLinear", constant(levels(rng, np.int8, 50, 4)), constant(scales(rng, 4))).within(
        0
    )
    yield single("QuantizeLinear", x, scales(rng, 4)).refused("the scale is [4]")
    yield single("QuantizeLinear", x, scales(rng, 10), levels(rng, np.int8, 3)).refused(
        "the zero point is [3]"
    )
    yield single("DequantizeLinear", levels(rng, np.int8, 3), scales(rng), np.uint8(1)).refused("zero point")

    half = np.float16
    yield single("QuantizeLinear", x.astype(half), scales(rng, 10).astype(half), levels(rng, np.int8, 10))
    yield single("DequantizeLinear", levels(rng, np.uint8, 4, 9), scales(rng).astype(half), np.uint8(7))
    for narrow, (shape, axis, block) in product(
        [TensorProto.INT4, TensorProto.UINT4], [forms[2], blocked[1]]
    ):
        nodes = [
            node("QuantizeLinear", "x s", "q", axis=axis, block_size=block, output_dtype=narrow),
            node("DequantizeLinear", "q s", "y", axis=axis, block_size=block),
        ]
        yield graph(f"4 bits {narrow} {shape}", nodes, {"x": x, "s": 20 * scales(rng, *shape)}, "y").within(0)

    for values in [x, abs(x) + 1, -abs(x), 0 * x, floats(rng, 300, 333), floats(rng)]:
        yield single("DynamicQuantizeLinear", values, outputs=3).within(0)


def matrix_products(rng: Rng) -> Iterator[Case]:
    shapes = [((7, 33), (33, 21)), ((2, 3, 5, 9), (3, 9, 4)), ((9,), (2, 9, 17)), ((4, 9), (9,))]
    for a_type, b_type, (a_shape, b_shape) in product(BYTES, BYTES, shapes):
        a, b = levels(rng, a_type, *a_shape), levels(rng, b_type, *b_shape)
        a_zero, b_zero = levels(rng, a_type), levels(rng, b_type)
        exact = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
        yield single("MatMulInteger", a, constant(b), a_zero, b_zero).expecting(exact)
        a_scale, b_scale, y_scale, y_zero = scales(rng), scales(rng), 3 * scales(rng), levels(rng, a_type)
        rounded = np.rint(exact.astype(np.float32) * (a_scale * b_scale / y_scale)) + y_zero
        case = single("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
        yield case.expecting(np.clip(rounded, np.iinfo(a_type).min, np.iinfo(a_type).max).astype(a_type))
    a, b = levels(rng, np.uint8, 2, 5, 9), levels(rng, np.int8, 2, 9, 5)
    for rows, columns in product([(), (5,), (2, 5, 1)], [(5,), (2, 1, 5)]):
        a_zero, b_zero = levels(rng, np.uint8, *rows), levels(rng, np.int8, *columns)
        centred = a.astype(np.int32) - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)
        yield single("MatMulInteger", a, b, a_zero, b_zero).expecting(centred @ (b.astype(np.int32) - b_zero))
    empty = single("MatMulInteger", levels(rng, np.uint8, 2, 0), levels(rng, np.uint8, 0, 3))
    yield empty.expecting(np.zeros((2, 3), np.int32))
    yield single("MatMulInteger", a, b, None, levels(rng, np.int8, 4)).refused("for 5 channels")
    yield single("MatMulInteger", a.astype(np.int32), b).refused("int8 or uint8")


def convolutions(rng: Rng) -> Iterator[Case]:
    """All is unsigned, since onnxruntime saturates uint8 times int8 on some processors."""
    u8 = np.uint8
    forms: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
        ((2, 5, 9, 8), (19, 5, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
        ((1, 6, 20), (4, 3, 4), {"group": 2, "dilations": [2], "pads": [3, 3]}),
        ((1, 21, 7, 7), (21, 1, 3, 3), {"group": 21, "auto_pad": "SAME_UPPER"}),
        ((1, 3, 4, 5, 6), (2, 3, 2, 3, 2), {"pads": [1] * 6}),
        ((1, 2, 3, 3, 3, 3), (2, 2, 2, 2, 2, 2), {}),
    ]
    for x_shape, w_shape, attributes in forms:
        x, w, filters = levels(rng, u8, *x_shape), levels(rng, u8, *w_shape), w_shape[0]
        x_zero, w_zero = levels(rng, u8), levels(rng, u8)
        yield single("ConvInteger", x, w, x_zero, w_zero, **attributes)
        yield single("ConvInteger", x, constant(w), **attributes)
        bias = integers(rng, filters, low=-9000, high=9000, dtype=np.int32)
        for w_scale in [scales(rng), scales(rng, filters)]:
            parameters = [scales(rng), x_zero, w, w_scale, w_zero, 9 * scales(rng), levels(rng, u8), bias]
            yield single("QLinearConv", x, *parameters, **attributes)
            yield single("QLinearConv", x, *map(constant, parameters[:-1]), **attributes)


def cases(rng: Rng) -> Iterator[Case]:
    yield from conversions(rng)
    yield from matrix_products(rng)
    yield from convolutions(rng)
