"""The forms from before opset 7, for few of which onnxruntime has a kernel."""

import numpy as np

from . import Case, Iterator, Rng, constant, floats, graph, node, single


def broadcasts(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 3, 3, 3, low=0.5)
    functions = {"Add": np.add, "Div": np.divide, "Pow": np.power, "Greater": np.greater}
    for operator, function in functions.items():
        for shape, axis, lined_up in [
            ([3], None, [3]),
            ([3], 0, [3, 1, 1]),
            ([3, 1], 1, [3, 1]),
            ([], 1, []),
        ]:
            b = floats(rng, *shape, low=0.5)
            expected = function(x, b.reshape(lined_up))
            yield single(operator, x, b, broadcast=1, axis=axis, opset=6).expecting(expected)
    yield single("Add", x, x, broadcast=1, axis=1, opset=6).refused("does not fit")
    slopes = floats(rng, 3)
    yield single("PRelu", -x, slopes, opset=6).expecting(-x * slopes[:, None])
    a, w = x[0], x[1]
    yield single("Gemm", a, w, slopes, broadcast=1, opset=6).expecting(a @ w + slopes)
    nodes = [node("MatMul", "a w", "h"), node("Mul", "h s", "y", broadcast=1, axis=0)]
    operands = {"a": a, "w": constant(w), "s": constant(slopes)}
    yield graph("a scale for each row of a product", nodes, operands, "y", 6).expecting(
        a @ w * slopes[:, None]
    )


def cases(rng: Rng) -> Iterator[Case]:
    yield from broadcasts(rng)
    x = floats(rng, 2, 3, 4)
    yield single("Relu", x, consumed_inputs=[0], opset=1).expecting(np.maximum(x, 0))
    yield single("Relu", x, consumed_inputs=[0], opset=6).refused("consumed_inputs")
    yield single("Selu", x, opset=1).like(single("Selu", x, alpha=1.6732, gamma=1.0507)).within(1e-6, 1e-6)
    yield single("Dropout", x, is_test=1, ratio=0.3, opset=6).expecting(x)
    statistics = [floats(rng, 3, low=0.5) for _ in range(4)]
    yield single(
        "BatchNormalization", x, *statistics, is_test=1, consumed_inputs=[0, 0, 0, 1, 1], opset=1
    ).like(single("BatchNormalization", x, *statistics))
    for name, dtype in [
        ("DOUBLE", np.float64),
        ("INT32", np.int32),
        ("BOOL", np.bool_),
        ("FLOAT", np.float32),
    ]:
        yield single("Cast", 9 * x, to=name, opset=1).expecting((9 * x).astype(dtype))
    yield single("Reshape", x, shape=[0, -1], opset=4).expecting(x.reshape(2, 12))
    yield single("Concat", x, x, opset=3).expecting(np.concatenate([x, x], 1))
    yield single("Tile", x, constant(2.0), constant(1.0), opset=5).expecting(np.tile(x, [1, 2, 1]))
    yield single("Split", x, constant([1.0, 2.0]), axis=1, outputs=2, opset=1).expecting(*np.split(x, [1], 1))
    yield single("Pad", x[0], paddings=[1, 0, 0, 2], value=3.0, opset=1).expecting(
        np.pad(x[0], [(1, 0), (0, 2)], constant_values=3)
    )
