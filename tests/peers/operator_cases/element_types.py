"""Element types other than float32."""

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from . import Array, Case, Iterator, Rng, constant, floats, graph, node, single

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16
BFLOAT16, INT4 = map(helper.tensor_dtype_to_np_dtype, [TensorProto.BFLOAT16, TensorProto.INT4])


def code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def any_integers(rng: Rng, dtype: DTypeLike, *shape: int) -> Array:
    limits = np.iinfo(np.dtype(dtype).name)
    return np.asarray(rng.integers(limits.min, limits.max, shape, np.dtype(dtype), endpoint=True))


def casts(rng: Rng) -> Iterator[Case]:
    dtypes = [*INTEGERS, np.bool_, np.float16, np.float32, np.float64]
    outputs = [f"y{at}" for at in range(len(dtypes))]
    nodes = [node("Cast", "t", name, to=code(to)) for name, to in zip(outputs, dtypes, strict=True)]
    sources = [any_integers(rng, dtype, 70, 3) for dtype in INTEGERS]
    sources += [floats(rng, 70, 3, low=0, high=127, dtype=dtype) for dtype in dtypes[-3:]]
    for x in sources:
        name = f"strided casts from {x.dtype}"
        yield graph(name, [node("Transpose", "x", "t"), *nodes], {"x": x}, " ".join(outputs)).within(0)
    x = floats(rng, 3, 7)
    yield single("BitCast", x, to=code(np.int32), opset=26).expecting(x.view(np.int32))
    yield single("BitCast", x.astype(np.float16), to=code(np.uint16), opset=26).by_reference()
    yield single("BitCast", x, to=code(np.int64), opset=26).refused("32 bits")


def integer_arithmetic(rng: Rng) -> Iterator[Case]:
    binary = ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Less"]
    nodes = [node(operator, "a b", operator) for operator in binary] + [
        node("ReduceMin", "a", "least"),
        node("ArgMax", "a", "places"),
        node("CumSum", "a axis", "sums"),
        node("MatMul", "a b", "product"),
    ]
    for dtype in INTEGERS:
        a, b = any_integers(rng, dtype, 5, 5), any_integers(rng, dtype, 5, 5) // 16 | 1
        operands = {"a": a, "b": b, "axis": constant(1)}
        case = graph(f"arithmetic in {a.dtype}", nodes, operands, " ".join(each.output[0] for each in nodes))
        quotients = (a - np.fmod(a, b)) // b
        elementwise = [a + b, a - b, a * b, quotients, a % b, np.maximum(a, b), a < b]
        reduced = [a.min(keepdims=True), a.argmax(0, keepdims=True), a.cumsum(1, dtype), a @ b]
        yield case.expecting(*elementwise, *reduced)
    for dtype in [np.int8, np.uint8]:
        yield single("MaxPool", any_integers(rng, dtype, 1, 2, 5, 5), kernel_shape=[2, 3], outputs=2)


def doubles(rng: Rng) -> Iterator[Case]:
    def values(*shape: int) -> Array:
        return floats(rng, *shape, dtype=np.float64)

    x, w = values(2, 4, 5, 6), values(4, 2, 2, 3)
    for case in [
        *(single(operator, x) for operator in ["Exp", "Sigmoid", "Tanh", "Asinh", "Softplus", "LogSoftmax"]),
        single("Clip", x, constant(np.float64(-0.1)), constant(np.float64(0.3))),
        single("LayerNormalization", x, values(6), values(6), epsilon=0.5),
        single("MatMul", x, values(4, 6, 7)),
        single("Gemm", values(3, 5), values(4, 5), values(4), transB=1),
        single("Conv", x, w, values(4), group=2, pads=[1, 0, 1, 2]),
        single("ConvTranspose", x, w, strides=[2, 1]),
        single("Det", values(2, 3, 3)),
        single("AveragePool", x, kernel_shape=[3, 2]),
        single("Resize", x, None, None, constant([2, 4, 15, 6]), mode="linear"),
    ]:
        yield case.by_reference().within(1e-13, 1e-14)


def halves(rng: Rng) -> Iterator[Case]:
    def values(*shape: int) -> Array:
        return floats(rng, *shape, dtype=np.float16)

    x, large = values(3, 4), constant(np.float16(2048))
    add, subtract = node("Add", "x large", "sum"), node("Sub", "moved large", "y")
    case = graph(
        "no rounding", [add, node("Transpose", "sum", "moved"), subtract], {"x": x, "large": large}, "y"
    )
    yield case.expecting(x.T)
    case = graph(
        "a cast rounds",
        [add, node("Cast", "sum", "moved", to=FLOAT16), subtract],
        {"x": x, "large": large},
        "y",
    )
    yield case.expecting(x + large.array - large.array)
    moves = [node("Transpose", "sum", "once"), node("Transpose", "once", "moved")]
    yield graph("two moves round", [add, *moves, subtract], {"x": x, "large": large}, "y").within(0)
    yield single("LayerNormalization", x, values(4), outputs=3)
    yield single("Pow", floats(rng, 3, 4, low=0), x)
    yield single("Concat", x, x, axis=1).within(0)
    yield single("RandomUniformLike", x, dtype=FLOAT).satisfying(lambda y: y.dtype == np.float32)
    yield single("Mul", x.astype(BFLOAT16), x.astype(BFLOAT16)).by_reference()

    # Weights this large stay in half precision.
    yield single("Gather", constant(values(100, 50)), np.array([[3, -1]])).within(0)
    yield single("Conv", values(1, 24, 9, 9), constant(values(45, 24, 3, 3)), pads=[1] * 4)
    yield single("ConvTranspose", values(1, 24, 4, 4), constant(values(24, 21, 3, 3)), strides=[2, 2])
    yield single("Gemm", values(1, 70), constant(values(75, 70)), constant(values(75)), transB=1)
    widen = [node("Cast", "w", "wide", to=FLOAT), node("Transpose", "wide", "t"), node("MatMul", "x t", "y")]
    for w in [values(75, 70), values(75, 70).astype(BFLOAT16)]:
        x = floats(rng, 200, 70)
        case = graph(f"a cast of {w.dtype} weights", widen, {"x": x, "w": constant(w)}, "y")
        yield case.expecting(x @ w.astype(np.float32).T)


def nibbles(rng: Rng) -> Iterator[Case]:
    x = rng.integers(-8, 8, (301, 33)).astype(np.int8)
    yield single("Transpose", x.astype(INT4)).expecting(x.T.astype(INT4))
    nodes = [
        node("Cast", "x", "packed", to=TensorProto.INT4),
        node("Transpose", "packed", "moved"),
        node("Cast", "moved", "y", to=TensorProto.INT8),
    ]
    yield graph("4 bits at run time", nodes, {"x": x}, "y").expecting(x.T)
    yield single("Add", x.astype(INT4), x.astype(INT4)).refused("int4")


def cases(rng: Rng) -> Iterator[Case]:
    for group in [casts, integer_arithmetic, doubles, halves, nibbles]:
        yield from group(rng)
