"""The models that chance would not write: edges of the arithmetic, what the wheel lacks, and refusals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .wheel import Array, decode, encode, random_values, schema
from .writer import Operator, Tensor, integers, write

RNG = np.random.default_rng(0)
CONV = {"padding": 0, "strideH": 1, "strideW": 1}


@dataclass
class Case:
    name: str
    file: bytes
    inputs: list[Array]
    expected: Array | None = None
    """The output, where the wheel does not give it."""
    refusal: str | None = None
    """Part of the error."""

    def edited(self, edit: Callable[[Any], object]) -> "Case":
        model = decode(self.file)
        edit(model)
        return replace(self, file=encode(model))


def levels(shape: Sequence[int], scale: float = 0.05, zero_point: int = 0, dtype: Any = np.int8) -> Tensor:
    return Tensor(random_values(RNG, shape, np.dtype(dtype)), [scale], zero_point)


def floats(shape: Sequence[int], dtype: Any = np.float32) -> Tensor:
    return Tensor(random_values(RNG, shape, np.dtype(dtype)))


def constant(tensor: Tensor) -> Tensor:
    return replace(tensor, is_constant=True)


def every_level(scale: float, zero_point: int) -> Tensor:
    return Tensor(np.arange(-128, 128, dtype=np.int8), [scale], zero_point)


def layer(name: str, inputs: Sequence[Tensor | None], output: Tensor, **options: Any) -> Case:
    variables = [tensor for tensor in inputs if tensor and not tensor.is_constant]
    file = write([Operator(name, list(inputs), output, options)], variables, [output])
    scales = [tensor.scales for tensor in variables]
    return Case(f"{name} of scales {scales} with {options}", file, [tensor.values for tensor in variables])


def giving(expected: Array, case: Case) -> Case:
    return replace(case, expected=expected)


def refused(message: str, case: Case) -> Case:
    return replace(case, refusal=message)


def arithmetic_edges() -> Iterator[Case]:
    for scale in [1e-8, 0.003, 0.11, 1, 7.9, 8, 100]:
        yield layer("LOGISTIC", [every_level(scale, 7)], levels([256], 1 / 256, -128))
        yield layer("TANH", [every_level(scale, -7)], levels([256], 1 / 128))
        yield layer("HARD_SWISH", [every_level(scale, 7)], levels([256], scale * 0.6, -100))
        yield layer("SOFTMAX", [levels([9, 500], scale * 10)], levels([9, 500], 1 / 256, -128), beta=1.0)
    column = replace(every_level(0.07, -128), values=np.arange(-128, 128, dtype=np.int8)[:, None])
    for name, scale in [("ADD", 0.125), ("SUB", 0.1), ("MUL", 0.3)]:
        yield layer(name, [every_level(0.0625, 127), column], levels([256, 256], scale, 5))
    yield layer("LEAKY_RELU", [every_level(0.1, 3)], levels([256], 0.1, 3), alpha=-0.5)
    yield layer("RELU6", [every_level(0.1, 3)], levels([256], 6 / 255, -128))
    yield layer(
        "QUANTIZE", [Tensor(np.array([0.5, 1.5, -2.5, 0.49999997, 1e6], np.float32))], levels([5], 1, 3)
    )
    yield layer("FULLY_CONNECTED", [levels([3, 9], 0.05, 4), levels([5, 9], 0.01, 7)], levels([3, 5], 0.1))
    yield layer("MEAN", [levels([1, 99, 99, 2], 0.05, 9), integers([1, 2])], levels([1, 2], 0.005))
    yield layer("MEAN", [levels([2, 3, 2, 3, 4], 0.05, 9), integers([0, 3])], levels([3, 2, 4], 0.02))
    yield layer("MEAN", [levels([30, 30], 1e-9, 9), integers([1])], levels([30], 0.5, 3))
    yield layer(
        "ADD", [levels([2, 1, 2, 3, 4], 0.05, 9), levels([2, 3, 1, 1, 4])], levels([2, 3, 2, 3, 4], 0.1)
    )
    yield sums_near_ties()


def sums_near_ties() -> Case:
    """Tells whether a dense layer multiplies its two scales in float32 or in float64."""
    input_scale, weight_scale = float(np.float32(0.0731)), float(np.float32(0.00317))
    step = 13_000_000
    output_scale = float(np.float32(input_scale * weight_scale * step))
    ties = (np.arange(100, 120) + 0.5) * output_scale / input_scale / weight_scale
    biases = (ties[:, None] + np.arange(-60, 60, 3)).astype(np.int32).ravel()
    weights = Tensor(np.zeros([len(biases), 1], np.int8), [weight_scale], is_constant=True)
    bias = Tensor(biases, [input_scale * weight_scale], is_constant=True)
    return layer(
        "FULLY_CONNECTED",
        [levels([1, 1], input_scale), weights, bias],
        levels([1, len(biases)], output_scale),
    )


def resized(x: Tensor, size: list[int], **options: Any) -> Case:
    output = replace(x, values=np.zeros([x.shape[0], *size, x.shape[3]], x.values.dtype))
    return layer("RESIZE_NEAREST_NEIGHBOR", [x, integers(size)], output, **options)


def maxima_and_resizings() -> Iterator[Case]:
    makers: list[Callable[[list[int]], Tensor]] = [levels, floats]
    for make in makers:
        yield layer("REDUCE_MAX", [make([2, 9, 5]), integers([1])], make([2, 5]), keepDims=False)
        yield layer("REDUCE_MAX", [make([1, 4, 3, 5]), integers([1, -2])], make([1, 1, 1, 5]), keepDims=True)
        yield resized(make([2, 3, 4, 5]), [6, 12], halfPixelCenters=True)
        yield resized(make([1, 1, 7, 2]), [7, 7], halfPixelCenters=False)
    yield refused("whole factors", resized(levels([1, 3, 4, 5]), [6, 9], alignCorners=False))
    yield refused("align_corners", resized(levels([1, 3, 4, 5]), [6, 8], alignCorners=True))


def sliced(x: Tensor, expected: Array, bounds: list[list[int]], **masks: Any) -> Case:
    inputs = [x, *map(integers, bounds)]
    return giving(expected, layer("STRIDED_SLICE", inputs, levels(expected.shape), **masks))


def beyond_the_wheel() -> Iterator[Case]:
    x = levels([2, 3, 4, 5, 2])
    values = x.values
    yield sliced(
        x, values[..., 1:4, :], [[0, 1, 0], [0, 4, 0], [1, 1, 1]], ellipsisMask=1, beginMask=4, endMask=4
    )
    masks = {"newAxisMask": 1, "shrinkAxisMask": 2, "ellipsisMask": 4, "beginMask": 8, "endMask": 8}
    yield sliced(x, values[None, -1, ..., ::-1], [[0, -1, 0, 0], [0, 0, 0, 0], [1, 1, 1, -1]], **masks)
    yield sliced(x, values[1:2, 1:3], [[1, 1], [1, 2], [1, 1]], offset=True)

    x = every_level(1 / 64, 3)
    yield giving(x.values.clip(3 - 64, 3 + 64), layer("RELU_N1_TO_1", [x], every_level(1 / 64, 3)))
    yield giving(x.values.clip(3, 3 + 64), layer("RELU_0_TO_1", [x], every_level(1 / 64, 3)))
    joined = layer("CONCATENATION", [x, constant(x)], levels([512], 1 / 64, 3), fusedActivationFunction=1)
    yield giving(np.tile(x.values, 2).clip(3), joined)
    x = Tensor(np.array([0.5, -0.5, 1e20, np.inf, -np.inf, np.nan], np.float32))
    yield giving(
        np.array([101, 99, 255, 255, 0, 100], np.uint8), layer("QUANTIZE", [x], levels([6], 1, 100, np.uint8))
    )
    wide = layer("SOFTMAX", [levels([5000], 1e-4)], levels([5000], 1 / 256, -128), beta=1.0)
    yield giving(np.full(5000, -128, np.int8), wide)
    yield buffer_after_the_tables()


def buffer_after_the_tables() -> Case:
    x, y, start = floats([4]), constant(floats([4])), 4096

    def move(model: Any) -> None:
        model.buffers[1].data, model.buffers[1].offset, model.buffers[1].size = None, start, y.values.nbytes

    case = layer("ADD", [x, y], floats([4])).edited(move)
    return replace(case, file=case.file.ljust(start) + y.values.tobytes(), expected=x.values + y.values)


def conv(x: Tensor, weights: Tensor, **options: Any) -> Case:
    return layer("CONV_2D", [x, constant(weights)], replace(x), **(CONV | options))


def unsupported() -> Iterator[Case]:
    x, y, z, half = floats([1, 2, 2, 1]), floats([1, 2, 2, 1]), floats([4]), floats([4], np.float16)
    operators = [
        Operator("CONV_2D", [x, constant(levels([1, 1, 1, 1]))], y, CONV),
        Operator("SVDF", [y], z),
        Operator("CAST", [z], half),
    ]
    message = (
        "operators: CAST, CONV_2D of float32 with int8 weights, SVDF; unsupported element types: float16"
    )
    yield Case("one error", write(operators, [x], [half]), [x.values], refusal=message)

    x, weights = levels([1, 3, 3, 2]), levels([2, 1, 1, 2])
    yield refused("CONV_2D of uint8", conv(levels(x.shape, dtype=np.uint8), weights))
    yield refused("fused activation 4", conv(x, weights, fusedActivationFunction=4))
    yield refused("the weights have the zero point 7", conv(x, replace(weights, zero_point=7)))
    yield refused("2 scales along axis 3", conv(x, replace(weights, scales=[0.1, 0.2], axis=3)))
    yield refused("is a variable", conv(x, weights).edited(setter(1, "isVariable", True)))
    yield refused("is sparse", conv(x, weights).edited(setter(1, "sparsity", schema.SparsityParametersT())))
    yield refused(
        "scale and zero point", layer("CONCATENATION", [levels([2]), levels([2], 0.1)], levels([4]))
    )
    pooling = CONV | {"filterHeight": 1, "filterWidth": 1}
    yield refused("scale and zero point", layer("MAX_POOL_2D", [x], replace(x, zero_point=1), **pooling))
    yield refused("not 1/256 and -128", layer("SOFTMAX", [x], replace(x), beta=1.0))


def setter(tensor: int, field: str, value: object) -> Callable[[Any], None]:
    return lambda model: setattr(model.subgraphs[0].tensors[tensor], field, value)


def malformed() -> Iterator[Case]:
    x, weights = levels([1, 3, 3, 2]), levels([2, 1, 1, 2])
    whole = conv(x, weights)
    yield refused("stride_h is 0", conv(x, weights, strideH=0))
    yield refused("does not fit an input of 3", conv(x, levels([2, 4, 4, 2]), padding=1))
    yield refused("lacks a single scale", conv(replace(x, scales=[0.0]), weights))
    yield refused("has the zero point 300", conv(replace(x, zero_point=300), weights))
    yield refused("is declared as int8 [1, 9, 2]", whole.edited(setter(2, "shape", [1, 9, 2])))
    yield refused("but has 4 bytes", whole.edited(setter(1, "shape", [2, 3, 3, 2])))
    yield refused("it names buffer 9", whole.edited(setter(1, "buffer", 9)))
    yield refused("the identifier TFL3", replace(whole, file=b""))
    yield refused("truncated", replace(whole, file=whole.file[: len(whole.file) // 2]))
    yield refused("unpacks to more than the limit", shared_buffer())


def shared_buffer() -> Case:
    """A file of 1 MiB whose constants have 300."""
    parts = [constant(levels([1 << 20])), *(constant(levels([1])) for _ in range(299))]

    def share(model: Any) -> None:
        for tensor in model.subgraphs[0].tensors[: len(parts)]:
            tensor.buffer, tensor.shape = 1, [1 << 20]

    return layer("CONCATENATION", parts, levels([1])).edited(share)


def cases() -> list[Case]:
    return [*arithmetic_edges(), *maxima_and_resizings(), *beyond_the_wheel(), *unsupported(), *malformed()]
