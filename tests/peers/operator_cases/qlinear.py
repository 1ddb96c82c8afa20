"""The operators of com.microsoft on tensors that are quantised to 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from . import Array, Case, Constant, Iterator, Operand, Rng, constant, floats, integers, single


def levels(rng: Rng, *shape: int, dtype: DTypeLike, shrink: int = 1) -> Array:
    limits = np.iinfo(np.dtype(dtype).name)
    return integers(rng, *shape, low=limits.min // shrink, high=limits.max // shrink, dtype=dtype)


def weights(rng: Rng, *shape: int, dtype: DTypeLike) -> Constant:
    """Of 7 bits, since onnxruntime's products saturate beyond that on some processors."""
    return constant(levels(rng, *shape, dtype=dtype, shrink=2))


def affine(rng: Rng, dtype: DTypeLike, scale: float = 0.02, *shape: int) -> list[Operand]:
    """A scale and a zero point."""
    scales = floats(rng, *shape, low=scale, high=2 * scale)
    return [constant(scales), constant(levels(rng, *shape, dtype=dtype, shrink=4))]


def operand(rng: Rng, *shape: int, dtype: DTypeLike) -> list[Operand]:
    return [levels(rng, *shape, dtype=dtype), *affine(rng, dtype)]


def contrib(name: str, *operands: Operand | None, **attributes: Any) -> Case:
    return single(f"com.microsoft.{name}", *operands, **attributes)


def rounded(name: str, *operands: Operand | None, **attributes: Any) -> Case:
    """A result near a tie may round the other way."""
    return contrib(name, *operands, **attributes).within(0, 1)


def elementwise(rng: Rng, dtype: DTypeLike) -> Iterator[Case]:
    x, y, out = operand(rng, 2, 3, 37, dtype=dtype), operand(rng, 3, 1, dtype=dtype), affine(rng, dtype, 0.05)
    for name in ("QLinearAdd", "QLinearMul"):
        yield rounded(name, *x, *y, *out)
        yield rounded(name, *y, *x, *out)
    yield rounded("QLinearSigmoid", *x, *affine(rng, dtype, 0.004))
    yield rounded("QLinearLeakyRelu", *x, *out, alpha=0.3)
    yield rounded("QLinearLeakyRelu", *x[:2], None, *out)
    yield contrib("QLinearWhere", floats(rng, 37) > 0, *x, *y, *out)
    yield contrib("QLinearConcat", *out, *x, levels(rng, 2, 2, 37, dtype=dtype), *out, axis=-2)
    yield contrib("QLinearConcat", *out, *x, x[0], axis=0).refused("three for each part")
    lowest = constant(np.iinfo(np.dtype(dtype).name).min, dtype)
    for opset, axis, scale in [(13, None, 1 / 256), (13, 0, 1 / 255), (11, 1, 0.002), (11, None, 1 / 256)]:
        case = rounded("QLinearSoftmax", *x, constant(scale), lowest, axis=axis)
        case.model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        yield case
    yield contrib("DequantizeLinear", *x)
    yield contrib("QuantizeLinear", floats(rng, 4, 5), *affine(rng, dtype, 0.01, 4), axis=0)

    exact = levels(rng, 2, 1, 3, dtype=dtype)
    repeated = np.repeat(exact, 4, axis=1)
    yield contrib("QLinearReduceMean", repeated, *out, *out, axes=[-2], keepdims=0).expecting(exact[:, 0])


def images(rng: Rng, dtype: DTypeLike) -> Iterator[Case]:
    x, out = operand(rng, 2, 6, 9, 6, dtype=dtype), affine(rng, dtype)
    window: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    for last in (0, 1):
        yield rounded("QLinearGlobalAveragePool", *x, *out, channels_last=last)
        # With all three flags, onnxruntime also counts what lies beyond the padding.
        for ceil, padding in [(0, 0), (0, 1), (1, 0), (1, 1)][: 4 - last]:
            flags: dict[str, Any] = {"channels_last": last, "ceil_mode": ceil, "count_include_pad": padding}
            yield rounded("QLinearAveragePool", *x, *out, **window, **flags)
        filters = [weights(rng, 4, 3, 3, 2, dtype=dtype), *affine(rng, dtype, 0.002)]
        bias = constant(integers(rng, 4, low=-999, high=999, dtype=np.int32))
        yield rounded("QLinearConv", *x, *filters, *out, bias, group=2, channels_last=last, **window)
    line = operand(rng, 1, 11, 3, dtype=dtype)
    yield rounded("QLinearAveragePool", *line, *out, kernel_shape=[4], auto_pad="SAME_UPPER", channels_last=1)
    yield contrib("NhwcMaxPool", x[0], ceil_mode=1, **window)
    yield contrib("NhwcMaxPool", line[0], kernel_shape=[3], dilations=[2])


def products(rng: Rng, dtype: DTypeLike) -> Iterator[Case]:
    bias = constant(floats(rng, 19))
    for columns in ([], [19]):
        a, a_scale, a_zero = operand(rng, 2, 5, 33, dtype=np.uint8)
        b, (b_scale, b_zero) = weights(rng, 33, 19, dtype=dtype), affine(rng, dtype, 0.01, *columns)
        yield contrib("DynamicQuantizeMatMul", floats(rng, 2, 5, 33), b, b_scale, b_zero, bias)
        yield contrib("DynamicQuantizeMatMul", floats(rng, 33), b, b_scale)
        yield contrib("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias)
        yield contrib("MatMulIntegerToFloat", a, b.array, a_scale, b_scale)

        addend = constant(integers(rng, *(columns or [5, 1]), low=-9999, high=9999, dtype=np.int32))
        plain = [*operand(rng, 5, 33, dtype=np.uint8), b, b_scale, b_zero, addend]
        yield contrib("QGemm", *plain, alpha=0.5)
        yield rounded("QGemm", *plain, *affine(rng, np.uint8, 0.2))
        turned = [*operand(rng, 33, 5, dtype=dtype), weights(rng, 19, 33, dtype=dtype), b_scale, b_zero, None]
        yield rounded("QGemm", *turned, *affine(rng, dtype, 0.2), transA=1, transB=1)


def lstms(rng: Rng, dtype: DTypeLike) -> Iterator[Case]:
    for direction, batch, columns in [("forward", 1, []), ("reverse", 9, [36]), ("bidirectional", 2, [])]:
        count = 2 if direction == "bidirectional" else 1
        stored = [weights(rng, count, rows, 36, dtype=dtype) for rows in (7, 9)]
        matrices = stored if batch > 1 else [matrix.array for matrix in stored]
        states = [floats(rng, count, batch, 9) for _ in "hc"]
        scales = [constant(floats(rng, count, *columns, low=0.002, high=0.01)) for _ in "WR"]
        zero_point = constant(np.full((count, *columns), 60 if dtype == np.uint8 else 0, dtype))
        inputs = [floats(rng, 3, batch, 7), *matrices, constant(floats(rng, count, 72)), None, *states]
        inputs += [constant(floats(rng, count, 27)), scales[0], zero_point, scales[1], zero_point]
        yield contrib("DynamicQuantizeLSTM", *inputs, direction=direction, hidden_size=9, outputs=3)


def transformers(rng: Rng, dtype: DTypeLike) -> Iterator[Case]:
    x, x_scale, x_zero = operand(rng, 2, 5, 8, dtype=np.uint8)
    projection = [x, weights(rng, 8, 24, dtype=dtype), constant(floats(rng, 24)), x_scale]
    scale, zero_point = affine(rng, dtype, 0.001, 24)
    yield contrib(
        "QAttention", *projection, scale, np.array([5, 3], np.int32), x_zero, zero_point, num_heads=2
    )
    inputs = [*projection, constant(0.001), None, x_zero, None, floats(rng, 2, 2, 2, 3, 4)]
    yield contrib("QAttention", *inputs, num_heads=2, unidirectional=1, outputs=2)

    ids, flags = (integers(rng, 2, 5, low=0, high=high, dtype=np.int32) for high in (8, 1))
    tables: list[Operand | None] = [weights(rng, *shape, 8, dtype=dtype) for shape in ([9], [6], [2], [], [])]
    scales, zero_points = zip(*(affine(rng, dtype) for _ in tables), strict=True)
    inputs = [ids, flags, *tables, flags, *scales, *zero_points]
    yield contrib("QEmbedLayerNormalization", *inputs, outputs=2)
    unsegmented = [None if at in (1, 4, 7, 10, 15) else given for at, given in enumerate(inputs)]
    yield contrib("QEmbedLayerNormalization", *unsegmented, epsilon=0.1, outputs=2)


def cases(rng: Rng) -> Iterator[Case]:
    for dtype in (np.uint8, np.int8):
        for family in (elementwise, images, products, lstms, transformers):
            yield from family(rng, dtype)
    yield contrib("MatMulInteger16", levels(rng, 2, 3, 4, dtype=np.int16), weights(rng, 4, 5, dtype=np.int16))
    yield contrib("QuantizeLinear", floats(rng, 9), *affine(rng, np.uint16, 1e-4))
