"""Sizes and layouts at which the CPU takes a kernel of its own, or fuses several operators."""

import itertools
import math
from dataclasses import replace

import numpy as np
from onnx.numpy_helper import to_array

from . import Array, Case, Iterator, Operand, Rng, constant, floats, graph, integers, node, single


def transposed(case: Case) -> Case:
    """The same model, with its first input lying channels-last, as it would after a convolution."""
    (name, x), *_ = case.inputs.items()
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    weights = {each.name: constant(to_array(each)) for each in case.model.graph.initializer}
    operands: dict[str, Operand] = {"last": np.moveaxis(x, 1, -1).copy(), **case.inputs, **weights}
    del operands[name]
    nodes = [node("Transpose", "last", name, perm=order), *case.model.graph.node]
    outputs = " ".join(each.name for each in case.model.graph.output)
    return replace(
        graph(f"channels-last {case.name}", nodes, operands, outputs).like(case), tolerance=case.tolerance
    )


def in_both_layouts(case: Case) -> Iterator[Case]:
    yield from (case, transposed(case))


def formulas(rng: Rng) -> Iterator[Case]:
    snake = [
        node("InstanceNormalization", "x scale bias", "n"),
        node("Mul", "alpha n", "a"),
        node("Sin", "a", "s"),
        node("Pow", "s two", "p"),
        node("Div", "p alpha", "d"),
        node("Add", "n d", "y"),
    ]
    for batch, channels, length in [(1, 3, 9), (2, 24, 300), (1, 700, 29), (1, 9, 2001)]:
        operands: dict[str, Operand] = {"x": floats(rng, batch, channels, length) + 3, "two": constant(2.0)}
        operands |= {"scale": floats(rng, channels), "bias": constant(floats(rng, channels))}
        operands["alpha"] = constant(floats(rng, channels, 1, low=1, high=3))
        yield from in_both_layouts(graph(f"snake {channels}", snake, operands, "y").within(0, 3e-5))

    # More operands and steps than one kernel has room for, some of which are read twice or are outputs.
    for shape in [(2, 5, 7), (3, 70, 90)]:
        names, nodes = ["x"], []
        operands = {"x": floats(rng, *shape)}
        for at in range(40):
            other = str(rng.choice(names[-4:])) if rng.random() < 0.3 else f"w{at}"
            if other not in names:
                operands[other] = floats(rng, *(int(rng.choice([1, dim])) for dim in shape))
            operator = str(rng.choice(["Add", "Sub", "Mul", "Max", "Min", "Tanh", "Cos"]))
            nodes.append(
                node(operator, names[-1] if operator in ("Tanh", "Cos") else f"{names[-1]} {other}", f"v{at}")
            )
            names.append(f"v{at}")
        yield from in_both_layouts(graph(f"chain {shape}", nodes, operands, "v39 v20").within(1e-4, 1e-5))

    x = np.resize(np.array([0, -0.0, -1, 4, 0.3, np.inf, -np.inf, np.nan], np.float32), 1 << 14)
    with np.errstate(invalid="ignore"):
        roots = np.array([math.inf if each == -math.inf else np.sqrt(each) for each in x], np.float32)
    yield single("Pow", x, constant(0.5)).expecting(roots)
    for width in [1, 80]:
        nodes = [node("Neg", "x", "n"), node("Exp", "n", "e"), node("Concat", "e x", "y", axis=1)]
        yield graph(f"formula into rows of {width}", nodes, {"x": floats(rng, 300, width)}, "y")


def attentions(rng: Rng) -> Iterator[Case]:
    for heads, queries, keys, size, mask in [
        (3, 151, 163, 13, None),
        (2, 7, 2500, 8, (2, 1, 1, 2500)),
        (4, 100, 96, 33, (100, 96)),
        (1, 200, 190, 16, (2, 1, 200, 190)),
        (2, 129, 130, 4, (2, 2, 129, 1)),
        (2, 129, 130, 4, (130,)),
    ]:
        operands: dict[str, Operand] = {"q": floats(rng, 2, queries, heads, size) * 3, "root": constant(1.7)}
        operands |= {"k": floats(rng, 2, heads, size, keys), "v": floats(rng, 1, heads, keys, size + 2)}
        operands["mask"] = np.where(rng.random(mask or ()) < 0.3, np.float32(-9), np.float32(0.5))
        for scale in ["Div", "Identity"]:
            nodes = [
                node("Transpose", "q", "t", perm=[0, 2, 1, 3]),
                node("MatMul", "t k", "s"),
                node(scale, "s root" if scale == "Div" else "s", "d"),
                node("Add", "mask d", "m") if mask else node("Identity", "d", "m"),
                node("Softmax", "m", "p"),
                node("MatMul", "p v", "y"),
            ]
            yield graph(f"attention {queries} {keys} {mask} {scale}", nodes, operands, "y").within(0, 1e-5)
    q, k, v = floats(rng, 1, 4, 130, 8), floats(rng, 1, 2, 130, 8), floats(rng, 1, 2, 130, 8)
    yield single("Attention", q, k, v, is_causal=1, opset=23).within(0, 1e-5)


def convolutions(rng: Rng) -> Iterator[Case]:
    for size, kernel, strides, pads, extra in [
        ([70], [16], [8], [4, 4], [0]),
        ([90], [20], [5], [0, 0], [3]),
        ([50], [3], [1], [2, 0], [0]),
        ([60], [4], [2], [7, 1], [1]),
        ([30, 33], [4, 6], [2, 3], [1, 2, 1, 0], [0, 1]),
        ([5, 6, 7], [2, 2, 3], [2, 2, 3], [0] * 6, [0] * 3),
    ]:
        for filters in [1, 19]:
            x, w = floats(rng, 2, 5, *size), floats(rng, 5, filters, *kernel)
            case = single(
                "ConvTranspose",
                x,
                constant(w),
                floats(rng, filters),
                strides=strides,
                pads=pads,
                output_padding=extra,
            )
            yield case.within(0, 1e-5)
    for kernel in [[3], [4, 3]]:
        x, w = floats(rng, 2, 37, *[9] * len(kernel)), floats(rng, 37, 1, *kernel)
        for weights in (w, constant(w)):
            yield single("ConvTranspose", x, weights, group=37, strides=[2] * len(kernel)).within(0, 1e-5)
    for filters, channels, dilation in [(1, 32, 1), (2, 21, 2), (3, 17, 1), (4, 40, 3)]:
        x, w, bias = (
            floats(rng, 2, channels, 41, 15),
            floats(rng, filters, channels, 3, 5),
            floats(rng, filters),
        )
        conv = node("Conv", "x w bias", "c", pads=[1, 2, 0, 3], dilations=[dilation] * 2)
        operands: dict[str, Operand] = {"x": x, "w": constant(w) if filters % 2 else w, "bias": bias}
        yield graph(f"{filters} filters", [conv, node("Tanh", "c", "y")], operands, "y").within(0, 3e-5)
    yield single("Conv", floats(rng, 2, 1, 5000), floats(rng, 1, 1, 31), pads=[15, 3]).within(0, 1e-5)


def with_ties(rng: Rng, *shape: int) -> Array:
    x = integers(rng, *shape).astype(np.float32)
    x[rng.random(shape) < 0.003] = np.nan
    x[0, :, 0] = -np.inf
    return x


def reductions(rng: Rng) -> Iterator[Case]:
    for shape, axis in [((2, 21, 700), 1), ((3, 70, 9), 1), ((3, 5, 100), 2)]:
        x = with_ties(rng, *shape)
        for name, last in itertools.product(["Max", "Min"], [0, 1]):
            indices = getattr(np, f"arg{name.lower()}")(np.flip(x, axis) if last else x, axis, keepdims=True)
            case = single(f"Arg{name}", x, axis=axis, select_last_index=last)
            yield from in_both_layouts(case.expecting(shape[axis] - 1 - indices if last else indices))
        for name in ["Max", "Min"]:
            expected = getattr(np, name.lower())(x, axis, keepdims=True)
            yield from in_both_layouts(single(f"Reduce{name}", x, constant([axis])).expecting(expected))
    for exclusive, reverse in itertools.product([0, 1], [0, 1]):
        yield single(
            "CumSum", floats(rng, 4, 50, 70), constant(1), exclusive=exclusive, reverse=reverse
        ).within(0, 1e-5)


def movements(rng: Rng) -> Iterator[Case]:
    for shape in [(3, 70, 133), (1, 4, 5000), (2, 3000, 3)]:
        yield single("Transpose", floats(rng, *shape), perm=[0, 2, 1]).within(0)
    x = floats(rng, 2, 5, 40, 60)
    yield from in_both_layouts(single("Pad", x, constant([0, 0, 3, 7, 0, 0, 2, 1]), mode="reflect").within(0))
    for mode in ["nearest", "linear", "cubic"]:
        yield from in_both_layouts(
            single("Resize", x, None, constant([1, 1, 2, 0.5]), mode=mode).within(0, 1e-5)
        )


def cases(rng: Rng) -> Iterator[Case]:
    for group in (formulas, attentions, convolutions, reductions, movements):
        yield from group(rng)
