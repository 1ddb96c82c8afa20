"""Time single operators on large tensors beside onnxruntime, and print a Markdown table, slowest first."""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnx

from benchmark import time_peer, with_bound_buffers
from measured import header, measure, row
from operator_cases import Case, Iterator, Rng, constant, floats, integers, single
from reference import open_session

UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
BINARY = "Add Div Equal Greater Max Min Mul Pow PRelu"
REDUCTIONS = "L1 L2 LogSumExp Max Mean Prod Sum SumSquare"
SHAPE = (1, 16, 256, 256)


def elementwise(rng: Rng) -> Iterator[Case]:
    x, positive = floats(rng, *SHAPE), floats(rng, *SHAPE, low=0.1)
    for operator in UNARY.split():
        yield single(operator, positive if operator in {"Log", "Sqrt"} else x).named(operator)
    for operator in BINARY.split():
        yield single(operator, positive, x).named(operator)
        yield single(operator, positive, floats(rng, 16, 1, 1)).named(f"{operator} by channel")
    for exponent in [2.0, 3.0, 0.5, 2.2]:
        yield single("Pow", positive, constant(exponent)).named(f"Pow to {exponent}")
    yield single("Clip", x, constant(0.0), constant(0.5)).named("Clip")
    yield single("Mod", x, positive, fmod=1).named("Mod")
    yield single("Where", x > 0, x, positive).named("Where")
    yield single("And", x > 0, positive > 0.5).named("And")
    yield single("Not", x > 0).named("Not")
    for dtype in ["float16", "int32", "int64", "uint8", "bool"]:
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        yield single("Cast", 100 * positive, to=code).named(f"Cast to {dtype}")
        yield single("Cast", (100 * positive).astype(dtype), to=1).named(f"Cast from {dtype}")
    for dtype in ["float16", "float64", "int32", "int64"]:
        yield single("Mul", *[(9 * x).astype(dtype)] * 2).named(f"Mul of {dtype}")
    grid = (constant(0.01), constant(128, np.uint8))
    yield single("QuantizeLinear", x, *grid).named("QuantizeLinear")
    yield single("DequantizeLinear", (255 * positive).astype(np.uint8), *grid).named("DequantizeLinear")
    yield single("DynamicQuantizeLinear", x, outputs=3).named("DynamicQuantizeLinear")


def along_axes(rng: Rng) -> Iterator[Case]:
    x = floats(rng, *SHAPE)
    for axes in [[1], [2], [3], [2, 3]]:
        for kind in REDUCTIONS.split():
            yield single(f"Reduce{kind}", x + 1.2, constant(axes)).named(f"Reduce{kind} on {axes}")
    for axis in [1, 2, 3]:
        for operator in ["ArgMax", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"]:
            yield single(operator, x, axis=axis).named(f"{operator} on {axis}")
        yield single("CumSum", x, constant(axis)).named(f"CumSum on {axis}")
        yield single("TopK", x, constant([5]), axis=axis, outputs=2).named(f"TopK on {axis}")
    channels, columns = constant(floats(rng, 16, low=0.5)), constant(floats(rng, 256))
    yield single("BatchNormalization", x, *[channels] * 4).named("BatchNormalization")
    yield single("InstanceNormalization", x, channels, channels).named("InstanceNormalization")
    yield single("GroupNormalization", x, channels, channels, num_groups=4).named("GroupNormalization")
    yield single("LayerNormalization", x, columns, columns).named("LayerNormalization")
    yield single("RMSNormalization", x, columns, opset=23).named("RMSNormalization")
    yield single("LRN", x, size=5).named("LRN")


def movement(rng: Rng) -> Iterator[Case]:
    x = floats(rng, *SHAPE)
    pixels = integers(rng, 1, 512, 512, 3, low=0, high=255, dtype=np.uint8)
    for order in [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (0, 2, 1, 3)]:
        yield single("Transpose", x, perm=order).named(f"Transpose to {order}")
    yield single("Transpose", pixels, perm=(0, 3, 1, 2)).named("Transpose of uint8 pixels")
    yield single("Transpose", floats(rng, 1, 3, 512, 512), perm=(0, 2, 3, 1)).named("Transpose to pixels")
    yield single("Transpose", x.astype(np.float16), perm=(0, 2, 3, 1)).named("Transpose of float16")
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield single("Pad", x, constant([0, 0, 3, 3] * 2), mode=mode).named(f"Pad, {mode}")
    for axis in [1, 3]:
        yield single("Concat", x, x, axis=axis).named(f"Concat on {axis}")
        yield single("Split", x, axis=axis, num_outputs=2, outputs=2).named(f"Split on {axis}")
        yield single("Gather", x, integers(rng, 64, low=0, high=15), axis=axis).named(f"Gather on {axis}")
        indices = integers(rng, *SHAPE, low=0, high=15)
        yield single("GatherElements", x, indices, axis=axis).named(f"GatherElements on {axis}")
        yield single("ScatterElements", x, indices, x, axis=axis).named(f"ScatterElements on {axis}")
    for step, bounds in [(2, (0, 256)), (-1, (255, -257))]:
        yield single("Slice", x, *(constant([n]) for n in (*bounds, 3, step))).named(f"Slice by {step}")
    rows = np.stack(np.unravel_index(rng.permutation(4096)[:2048], SHAPE[:3]), axis=-1)
    yield single("GatherND", x, rows).named("GatherND")
    yield single("ScatterND", x, rows, floats(rng, 2048, 256)).named("ScatterND")
    yield single("Tile", x, constant([1, 1, 1, 2])).named("Tile")
    yield single("Expand", x[..., :1], constant(SHAPE)).named("Expand")
    yield single("Trilu", x).named("Trilu")
    yield single("OneHot", integers(rng, 256, 256), constant(16), constant([0.0, 1.0])).named("OneHot")
    yield single("NonZero", x > 0.5).named("NonZero")
    yield single("Compress", x, x.ravel() > 0).named("Compress")
    for mode in ["DCR", "CRD"]:
        yield single("DepthToSpace", x, blocksize=2, mode=mode).named(f"DepthToSpace, {mode}")
    yield single("SpaceToDepth", x, blocksize=2).named("SpaceToDepth")


def windows(rng: Rng) -> Iterator[Case]:
    x = floats(rng, *SHAPE)
    for mode in ["nearest", "linear", "cubic"]:
        for scale in [2.0, 0.4]:
            case = single("Resize", x, None, constant([1, 1, scale, scale]), mode=mode)
            yield case.named(f"Resize by {scale}, {mode}")
    for operator in ["MaxPool", "AveragePool", "LpPool"]:
        for side, stride in [(2, 2), (3, 2), (3, 1)]:
            case = single(operator, x, kernel_shape=[side] * 2, strides=[stride] * 2)
            yield case.named(f"{operator} of {side}, stride {stride}")
    for operator in ["GlobalAveragePool", "GlobalMaxPool"]:
        yield single(operator, x).named(operator)
    for side, groups in [(2, 1), (4, 1), (4, 16)]:
        weights = constant(floats(rng, 16, 16 // groups, side, side))
        case = single("ConvTranspose", x, weights, strides=[2, 2], group=groups)
        yield case.named(f"ConvTranspose of {side}, {groups} groups")
    yield single("GridSample", x, floats(rng, 1, 256, 256, 2)).named("GridSample")


def ratio(arguments: argparse.Namespace, case: Case) -> tuple[float, float, float]:
    """Our time over onnxruntime's, and both in milliseconds."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, model := Path(folder, "model.onnx"))
        np.savez(inputs := Path(folder, "inputs.npz"), **case.inputs)  # type: ignore[arg-type]
        peer = with_bound_buffers(open_session(model, arguments.threads), case.inputs)
        command = [arguments.binary, "run", model, "--device", "cpu", "--input", inputs]
        command += ["--streams", arguments.threads, "--repeat", arguments.repeat]
        turns = [
            (measure(*command).report["median_ms"], time_peer(peer, arguments.repeat, arguments.threads))
            for _ in range(arguments.rounds)
        ]
    ours, theirs = (median(side) for side in zip(*turns, strict=True))
    return ours / theirs, ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names")
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeat", type=int, default=5)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    cases = (case for group in [elementwise, along_axes, movement, windows] for case in group(rng))
    results = [
        (*ratio(arguments, case), case.name) for case in cases if re.search(arguments.pattern, case.name)
    ]
    header("Operator", "Anabranch, ms", "onnxruntime, ms", "Ratio")
    for relative, ours, theirs, name in sorted(results, reverse=True):
        row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{relative:.2f}")
    mean = geometric_mean(result[0] for result in results)
    row(f"**Geometric mean of {len(results)}**", "", "", f"**{mean:.2f}**")


if __name__ == "__main__":
    main()
