"""Weights that are quantised by block."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from . import Array, Case, Iterator, Operand, Rng, constant, floats, graph, integers, node, single

INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(code) for code in (TensorProto.INT4, TensorProto.UINT4))


def codes(rng: Rng, *shape: int, dtype: DTypeLike = np.uint8) -> Array:
    ranges: dict[Any, tuple[int, int]] = {INT4: (-8, 7), UINT4: (0, 15), np.dtype(np.int8): (-128, 127)}
    low, high = ranges.get(np.dtype(dtype), (0, 255))
    return integers(rng, *shape, low=low, high=high).astype(dtype)


def scales(rng: Rng, *shape: int, dtype: DTypeLike = np.float32) -> Array:
    return floats(rng, *shape, low=-0.002, high=0.005, dtype=dtype)


def nbits(
    rng: Rng,
    shape: tuple[int, ...],
    columns: int,
    bits: int = 4,
    block: int = 32,
    extras: str = "",
    level: int = 0,
    dtype: DTypeLike = np.float32,
) -> Case:
    """`extras` may name `packed` or `float` zero points, `groups`, a `bias`, and `variable` weights."""
    depth, blocks = shape[-1], -(-shape[-1] // block)
    zero_points = codes(rng, columns, -(-blocks * bits // 8)) if "packed" in extras else None
    stored = [
        codes(rng, columns, blocks, block * bits // 8),
        scales(rng, columns, blocks, dtype=dtype) * 2 ** (8 - bits),
        floats(rng, columns, blocks, low=0, high=2**bits, dtype=dtype) if "float" in extras else zero_points,
        rng.permutation(np.arange(depth, dtype=np.int32) // block) if "groups" in extras else None,
        floats(rng, columns, dtype=dtype) if "bias" in extras else None,
    ]
    operands = [array if array is None or "variable" in extras else constant(array) for array in stored]
    attributes: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    x = floats(rng, *shape, dtype=dtype)
    case = single("com.microsoft.MatMulNBits", x, *operands, accuracy_level=level, **attributes)
    return case.within(1e-4, 2e-5) if dtype == np.float32 else case.within(2e-3, 5e-3)


def nbits_cases(rng: Rng) -> Iterator[Case]:
    for bits in (2, 4, 8):
        for level in (0, 4):
            yield nbits(rng, (1, 128), 40, bits, 32, "", level)
            yield nbits(rng, (2, 3, 93), 17, bits, 32, "packed bias", level)
            yield nbits(rng, (70, 200), 33, bits, 64, "packed", level)
            yield nbits(rng, (2, 41), 1, bits, 16, "bias", level)
            yield nbits(rng, (5, 70), 20, bits, 32, "packed bias", level, np.float16)
        yield nbits(rng, (3, 50), 9, bits, 16, "packed variable", 4)
    yield nbits(rng, (64,), 8)
    yield nbits(rng, (1, 256), 300, block=16, extras="packed", dtype=np.float16)
    yield nbits(rng, (0, 64), 8)
    yield nbits(rng, (9, 300), 24, block=256, level=4)
    for rows in (1, 7):
        yield nbits(rng, (rows, 80), 19, extras="float bias", level=4)
        yield nbits(rng, (rows, 96), 19, extras="float", dtype=np.float16)
        yield nbits(rng, (rows, 96), 19, extras="groups float")
        yield nbits(rng, (rows, 64), 19, extras="groups bias", level=4)
    yield nbits(rng, (3, 64), 5, extras="groups variable")

    def small(*operands: Operand | None, **attributes: Any) -> Case:
        attributes = {"K": 32, "N": 2, "block_size": 16} | attributes
        return single("com.microsoft.MatMulNBits", floats(rng, 3, 32), *operands, **attributes)

    weights, factors, bias = constant(codes(rng, 2, 2, 8)), constant(scales(rng, 2, 2)), floats(rng, 2)
    yield small(constant(codes(rng, 0, 2, 8)), factors, None, None, bias)
    yield small(weights, factors, bits=3).refused("bits is 3")
    yield small(weights, factors, K=31).refused("cannot multiply")
    yield small(weights, factors, N=3).refused("the weights are")
    yield small(weights, constant(scales(rng, 3))).refused("the scales are")
    yield small(weights, factors, constant(codes(rng, 4))).refused("the zero points are")
    yield small(weights, factors, None, None, floats(rng, 3)).refused("the bias is")
    for groups in (np.full(32, 2, np.int32), constant(np.full(32, -1, np.int32))):
        yield small(weights, factors, None, groups).refused("is not one of 2")


def bnb4_cases(rng: Rng) -> Iterator[Case]:
    for kind in (0, 1):
        for rows, depth, columns, block in [(1, 128, 20, 64), (9, 48, 7, 32), (4, 21, 3, 16)]:
            stored = codes(rng, -(-depth * columns // 2)), floats(rng, -(-depth * columns // block))
            attributes: dict[str, Any] = {"K": depth, "N": columns, "block_size": block, "quant_type": kind}
            x = floats(rng, rows, depth)
            yield single("com.microsoft.MatMulBnb4", x, *map(constant, stored), **attributes)


def gather_cases(rng: Rng) -> Iterator[Case]:
    def gather(data: Array, indices: Array, *parameters: Array, **attributes: Any) -> Case:
        operands: list[Operand] = [constant(data), indices, *map(constant, parameters)]
        return single("com.microsoft.GatherBlockQuantized", *operands, block_size=16, **attributes)

    indices = integers(rng, 2, 3, low=-5, high=4)
    for bits in (2, 4, 8):
        data, factors = codes(rng, 5, 48 * bits // 8), floats(rng, 5, 3)
        yield gather(data, indices, factors, bits=bits)
        yield gather(data, indices, factors.astype(np.float16), codes(rng, 5, -(-3 * bits // 8)), bits=bits)
    for dtype in (INT4, UINT4):
        data = codes(rng, 19, 5, 35, dtype=dtype)
        for gather_axis, axis, shape in [(0, 2, (19, 5, 3)), (1, 0, (2, 5, 35)), (-1, -1, (19, 5, 3))]:
            axes: dict[str, Any] = {"gather_axis": gather_axis, "quantize_axis": axis}
            yield gather(data, indices, floats(rng, *shape), codes(rng, *shape, dtype=dtype), **axes)
        yield gather(data, np.array(3, np.int32), floats(rng, 19, 1, 35))
        table = {"q": data, "s": floats(rng, 19, 5, 4), "z": codes(rng, 19, 5, 4, dtype=dtype)}
        for reads in ("q s", "q s z"):
            nodes = [node("DequantizeLinear", reads, "t", axis=2, block_size=9), node("Gather", "t i", "y")]
            stored = {name: constant(array) for name, array in table.items()}
            yield graph(f"dequantized table of {dtype}", nodes, {"i": indices, **stored}, "y")
    yield gather(codes(rng, 5, 8), np.array([5]), floats(rng, 5, 1)).refused("out of range")
    yield gather(codes(rng, 5, 8), indices, floats(rng, 5, 2)).refused("the scales are")


def dequantized_cases(rng: Rng) -> Iterator[Case]:
    """Floats times a dequantised weight of 45 rows and 21 columns."""
    products = [
        ([node("MatMul", "x w", "y")], False),
        ([node("Gemm", "x w b", "h", transB=1), node("Relu", "h", "y")], True),
        ([node("Transpose", "w", "t"), node("MatMul", "x t", "h"), node("Add", "h b", "y")], True),
    ]
    for dtype in (INT4, UINT4, np.int8, np.uint8):
        for number, (block, axis) in enumerate([(0, None), (0, 1), (16, 0), (7, 0), (0, 0), (8, 1)]):
            nodes, is_transposed = products[rng.integers(3)]
            shape, order = [45, 21], slice(None, None, -1 if is_transposed else 1)
            parameters = [] if axis is None else [shape[axis]]
            if block:
                parameters = [-(-dim // block) if at == axis else dim for at, dim in enumerate(shape)]
            stored = {
                "q": codes(rng, *shape[order], dtype=dtype),
                "s": scales(rng, *parameters[order]),
                "z": codes(rng, *parameters[order], dtype=dtype),
                "b": floats(rng, 21),
            }
            axis = axis if axis is None else axis ^ is_transposed
            reads = "q s z" if rng.integers(3) else "q s"
            nodes = [node("DequantizeLinear", reads, "w", axis=axis, block_size=block), *nodes]
            operands: dict[str, Operand] = {name: constant(array) for name, array in stored.items()}
            operands["x"] = floats(rng, int(rng.choice([1, 8])), 45)
            yield graph(f"dequantized {np.dtype(dtype)} {number}", nodes, operands, "y")


def cast_and_table_cases(rng: Rng) -> Iterator[Case]:
    dequantize = node("DequantizeLinear", "w s", "d", axis=0)
    weight = {"w": constant(codes(rng, 32, 16, dtype=np.int8)), "s": constant(np.float32(0.01))}
    doubles = [dequantize, node("Cast", "d", "e", to=TensorProto.DOUBLE), node("MatMul", "x e", "y")]
    yield graph("dequantised to float64", doubles, {"x": floats(rng, 3, 32, dtype=np.float64), **weight}, "y")
    rows = integers(rng, 2, 3, low=0, high=31)
    halves = [dequantize, node("Cast", "d", "e", to=TensorProto.FLOAT16), node("Gather", "e x", "y")]
    yield graph("a table of halves", halves, {"x": rows, **weight}, "y")
    for shape in [(), (32,)]:
        table = {"w": constant(codes(rng, 32, 16, dtype=INT4)), "s": constant(scales(rng, *shape))}
        lookup = [dequantize, node("Gather", "d x", "y")]
        yield graph(f"a 4-bit table, scales {shape}", lookup, {"x": rows, **table}, "y", opset=21)
        yield graph(f"a known row, scales {shape}", lookup, {"x": constant([3]), **table}, "y", opset=21)


def cases(rng: Rng) -> Iterator[Case]:
    for family in (nbits_cases, bnb4_cases, gather_cases, dequantized_cases, cast_and_table_cases):
        yield from family(rng)
