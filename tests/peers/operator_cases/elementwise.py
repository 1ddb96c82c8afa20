"""Functions of each element."""

from typing import Any

import numpy as np

from . import Array, Case, Iterator, Rng, constant, floats, integers, single

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SPECIAL = np.array([0, 1e-30, -1e-6, 1e-3, 1, -1, 1.0001, 30, -80, 1e30, np.inf, -np.inf, np.nan], np.float32)


def whole_range(rng: Rng, dtype: Any, *shape: int) -> Array:
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def trigonometry(rng: Rng) -> Iterator[Case]:
    x = np.concatenate([SPECIAL, floats(rng, 40), floats(rng, 40, low=-9, high=9)])
    for operator in ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"]:
        function = getattr(np, operator.lower().replace("a", "arc", operator.startswith("A")))
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.float64))
        yield single(operator, x).expecting(exact.astype(np.float32)).within(1e-6)
        yield single(operator, x.astype(np.float64)).expecting(exact).within(1e-14)


def activations(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 3, 37, low=-4, high=4)
    for alpha in [None, 0.3, 2.0, -1.5]:
        yield single("Celu", x, alpha=alpha)
        yield single("Swish", x, alpha=alpha, opset=24)
        yield single("ThresholdedRelu", x, alpha=alpha)
    tiny = np.array([-1e-20, -1e-7, 1e-7], np.float32)
    for alpha in [2.0, -2.0]:
        yield single("Celu", tiny, alpha=alpha).expecting(tiny).within(1e-5)
    yield single("Celu", x, alpha=0.0).refused("alpha is zero")
    yield single("SwiGLU", x, x[::-1], alpha=0.5, opset=28).expecting(x / (1 + np.exp(-x / 2)) * x[::-1])
    yield single("Softsign", x, __note="for another tool")
    yield single("Shrink", x)
    yield single("Shrink", x, bias=0.7, lambd=1.5)
    yield single("Shrink", integers(rng, 20, dtype=np.int8), bias=1.5, lambd=2.5)
    yield single("PRelu", floats(rng, 3), floats(rng, 1, 3))


def arithmetic(rng: Rng) -> Iterator[Case]:
    yield single("Mean", floats(rng, 2, 3))
    yield single("Mean", floats(rng, 2, 1), floats(rng, 3), floats(rng))
    yield single("Mod", floats(rng, 20, low=-9, high=9), floats(rng, 20), opset=28)
    x = floats(rng, 9)
    yield single("Clip", x, constant([], np.float32), constant(0.5)).expecting(np.minimum(x, 0.5))
    for dtype in [np.float16, np.float64, np.int8, np.uint8, np.uint64]:
        values = (whole_range(rng, dtype, 9) if np.issubdtype(dtype, np.integer) else x).astype(dtype)
        yield single("Abs", values)
        yield single("Sign", values)
        yield single("Clip", values, np.sort(values)[2], constant(np.sort(values)[6]))
    types = [np.float32, np.float64, np.int32, np.int64]
    for base in types:
        for exponent in types:
            yield single("Pow", integers(rng, 9, dtype=base), integers(rng, 9, low=0, high=5, dtype=exponent))


def bits(rng: Rng) -> Iterator[Case]:
    for dtype in INTEGERS:
        a, b = whole_range(rng, dtype, 3, 1, 5), whole_range(rng, dtype, 4, 1)
        yield single("BitwiseNot", a)
        yield single(rng.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), a, b)
        amounts = np.array([[0], [1], [7], [8], [15], [31], [32], [63], [64], [-1]]).astype(dtype)
        for direction in ["LEFT", "RIGHT"]:
            yield single("BitShift", a, amounts, direction=direction, opset=28)
    yield single("BitwiseAnd", floats(rng, 2), floats(rng, 2)).refused("an integer is needed")


def cases(rng: Rng) -> Iterator[Case]:
    for group in [trigonometry, activations, arithmetic, bits]:
        yield from group(rng)
