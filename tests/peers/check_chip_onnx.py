"""Compile ONNX networks for chips, run the crates on this machine, and compare them with onnxruntime.

Each is compiled in float32 and in the QDQ form. No chip, memory limit or region may change a bit.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

Floats = NDArray[np.float32]
ROOT = Path(__file__).resolve().parents[2]
# Each layer may round a level away from onnxruntime's, and later layers pass that on.
MOST_LEVELS, MEAN_LEVELS = 4, 0.5

HARNESS = """\
use std::io::{Read, Write};

macro_rules! run {
    ($model:ident, $($arena:ident),*) => {{
        let mut model = $model::Model::in_bytes($(Vec::leak(vec![0x5a; $model::$arena + 3])),*).unwrap();
        for x in model.input() {
            let mut bytes = [0; 4];
            std::io::stdin().read_exact(&mut bytes).unwrap();
            *x = f32::from_le_bytes(bytes);
        }
        let (mut run, mut steps) = (model.start(), 1);
        while run.step().is_pending() {
            steps += 1;
        }
        assert_eq!(steps, $model::KERNELS);
        run.finish().output().iter().for_each(|y| std::io::stdout().write_all(&y.to_le_bytes()).unwrap());
    }};
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
ARMS
        _ => unreachable!(),
    }
}
"""


class Net:
    """Builds a network from `x` to its last node's output."""

    def __init__(self, shape: list[int]) -> None:
        self.shape, self.rng = shape, np.random.default_rng(sum(shape))
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        # In the QDQ form, the values that stay floats, and one whose levels are narrowed.
        self.unquantized: list[str] = []
        self.clipped = ""

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, values: NDArray[Any]) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def floats(self, values: Any) -> str:
        return self.constant(np.array(values, np.float32))

    def weight(self, *shape: int, fan_in: int) -> str:
        return self.constant((self.rng.normal(size=shape) / np.sqrt(fan_in)).astype(np.float32))

    def conv(self, x: str, *shape: int, **attributes: Any) -> str:
        weights = self.weight(*shape, fan_in=int(np.prod(shape[1:])))
        return self.op("Conv", x, weights, self.weight(shape[0], fan_in=25), **attributes)

    def dense(self, x: str, units: int, depth: int) -> str:
        return self.op(
            "Gemm", x, self.weight(units, depth, fan_in=depth), self.weight(units, fan_in=25), transB=1
        )

    def save(self, path: Path) -> None:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "net", [x], [y], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def residual() -> Net:
    net = Net([1, 3, 29, 23])
    x = net.op("Relu", net.conv("x", 12, 3, 3, 3, pads=[1] * 4))
    y = net.conv(net.op("Relu", net.conv(x, 12, 1, 3, 3, pads=[1] * 4, group=12)), 12, 12, 1, 1)
    x = net.op(
        "MaxPool", net.op("Relu", net.op("Add", x, y)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    net.dense(net.op("Flatten", net.conv(x, 7, 12, 3, 3, strides=[2, 2])), 10, 7 * 7 * 5)
    return net


def branches() -> Net:
    net = Net([2, 5, 14, 11])
    padded = net.op("Pad", "x", net.constant(np.array([0, 0, 2, 1, 0, 0, 2, 3], np.int64)))
    wide = net.op("LeakyRelu", net.conv(padded, 6, 5, 3, 3, dilations=[2, 2]), alpha=0.2)
    pooled = net.op("AveragePool", "x", kernel_shape=[3, 3], pads=[1] * 4)
    x = net.op("Concat", wide, net.conv(pooled, 3, 5, 1, 1), axis=1)
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), 9, 9, 1, 1))
    net.op("Mul", x, gate)
    return net


def sequence() -> Net:
    net = Net([1, 20, 150])
    x = net.op("Tanh", net.conv("x", 24, 10, 5, strides=[2], group=2))
    x = net.op("Transpose", net.conv(x, 18, 24, 3, pads=[2, 0]), perm=[0, 2, 1])
    net.op(
        "Softmax", net.op("Add", net.op("MatMul", x, net.weight(18, 5, fan_in=18)), net.weight(5, fan_in=4))
    )
    return net


def mobile() -> Net:
    net = Net([1, 3, 9, 7])
    x = net.op("HardSwish", net.conv(net.op("Div", "x", net.floats(0.7)), 8, 3, 3, 3, pads=[1] * 4))
    gate = net.op("HardSigmoid", net.conv(net.op("GlobalAveragePool", x), 8, 8, 1, 1), alpha=0.9)
    net.clipped = net.op("Mul", gate, x)
    x = net.op("Resize", net.clipped, "", net.floats([1, 1, 2, 3]))
    x = net.op("PRelu", net.conv(x, 6, 8, 3, 3), net.weight(6, 1, 1, fan_in=9))
    x = net.op("Gather", net.op("Neg", net.op("Abs", x)), net.constant(np.array([-1, 12, 9])), axis=2)
    net.op("LogSoftmax", net.op("ReduceMean", x, axes=[3], keepdims=0), axis=1)
    return net


def partly_quantized() -> Net:
    net = Net([1, 4, 12, 9])
    # Training has left the first filter with next to no weights.
    weights = net.rng.normal(size=[8, 4, 3, 3]) * np.reshape([1e-12] + [0.2] * 7, [8, 1, 1, 1])
    bias = net.op("Identity", net.floats([1.5] + [0.1] * 7))
    x = net.op("Relu", net.op("Conv", "x", net.floats(weights), bias))
    term = net.conv(x, 8, 8, 3, 3, pads=[1] * 4)
    inner = net.conv(net.op("Relu", net.op("Add", term, x)), 5, 8, 3, 3, pads=[1] * 4)
    logits = net.dense(net.op("Flatten", net.op("Tanh", inner)), 30, 5 * 10 * 7)
    net.unquantized = [term, inner, logits]
    return net


NETS: list[tuple[Callable[[], Net], Any]] = [
    (residual, QuantType.QInt8),
    (branches, QuantType.QUInt8),
    (sequence, QuantType.QInt8),
    (mobile, QuantType.QUInt8),
    (partly_quantized, QuantType.QInt8),
]


class Samples(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, x: Floats) -> None:
        self.samples = iter([{"x": x}])

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.samples, None)


@dataclass
class Case:
    model: Path
    x: Floats
    is_quantized: bool
    # Each crate's name, and the constants that size its arenas.
    crates: dict[str, str]


def compile_variants(command: Path, model: Path) -> dict[str, str]:
    def compiled(name: str, *options: str) -> dict[str, Any]:
        arguments = ["compile", str(model), "--json", "--output", str(model.parent / name), "--name", name]
        report: dict[str, Any] = json.loads(
            subprocess.run([command, *arguments, *options], capture_output=True).stdout
        )
        return report

    usual, lean, split = (f"{model.stem}_{variant}" for variant in ["usual", "lean", "split"])
    default = compiled(usual, "--target=cortex-m4")
    assert "error" not in default, f"{model.name}: {default}"
    smallest = compiled(lean, "--target=cortex-m55", "--memory-limit=1")["arena_bytes"]
    assert compiled(lean, "--target=cortex-m55", f"--memory-limit={smallest}")["arena_bytes"] <= smallest
    capacity = default["arena_bytes"] // 3
    fast, slow = compiled(split, "--target=rv32", f"--region=fast={capacity}", "--region=slow=1MB")["regions"]
    assert 0 < fast["arena_bytes"] <= capacity and slow["arena_bytes"] > 0, f"{model.name}: {fast}, {slow}"
    return {usual: "ARENA_BYTES", lean: "ARENA_BYTES", split: "ARENA_0_BYTES, ARENA_1_BYTES"}


def leave_as_floats(path: Path, values: list[str]) -> None:
    """Takes the quantisation and the dequantisation of each out of a QDQ model."""
    model = onnx.load(path)
    for value in values:
        quantize, dequantize = (
            next(node for node in model.graph.node if node.name == f"{value}_{kind}")
            for kind in ["QuantizeLinear", "DequantizeLinear"]
        )
        model.graph.node.remove(quantize)
        dequantize.CopyFrom(helper.make_node("Identity", quantize.input[:1], dequantize.output))
    onnx.save(model, path)


def clip_levels(path: Path, value: str) -> None:
    """Narrows the uint8 levels of a value, as PyTorch does where it trains with a reduced range."""
    model = onnx.load(path)
    nodes = model.graph.node
    [(at, dequantize)] = [
        (at, node) for at, node in enumerate(nodes) if node.name == f"{value}_DequantizeLinear"
    ]
    bounds = {"least": 20, "greatest": 127}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(level, np.uint8), name) for name, level in bounds.items()
    )
    clip = helper.make_node("Clip", [dequantize.input[0], *bounds], ["clipped"])
    dequantize.input[0] = "clipped"
    nodes.insert(at, clip)
    onnx.save(model, path)


def make_cases(command: Path, folder: Path) -> list[Case]:
    cases = []
    for build, activations in NETS:
        net, floats, integers = (
            build(),
            folder / f"{build.__name__}.onnx",
            folder / f"{build.__name__}_qdq.onnx",
        )
        net.save(floats)
        x = net.rng.normal(size=net.shape).astype(np.float32)
        quantize_static(
            floats, integers, Samples(x), QuantFormat.QDQ, per_channel=True, activation_type=activations
        )
        leave_as_floats(integers, net.unquantized)
        if net.clipped:
            clip_levels(integers, net.clipped)
        cases += [
            Case(model, x, model == integers, compile_variants(command, model))
            for model in [floats, integers]
        ]
    return cases


def build_harness(cases: list[Case], folder: Path) -> Path:
    crates = {name: arenas for case in cases for name, arenas in case.crates.items()}
    dependencies = "".join(f'{name} = {{ path = "{name}" }}\n' for name in crates)
    package = '[package]\nname = "harness"\nedition = "2024"\n[[bin]]\nname = "harness"\npath = "main.rs"\n'
    (folder / "Cargo.toml").write_text(f"{package}[workspace]\n[dependencies]\n{dependencies}")
    (folder / "Cargo.lock").write_bytes((ROOT / "Cargo.lock").read_bytes())
    arms = "\n".join(f'"{name}" => run!({name}, {arenas}),' for name, arenas in crates.items())
    (folder / "main.rs").write_text(HARNESS.replace("ARMS", arms))
    target = ROOT / "target" / "chip-onnx"
    subprocess.run(["cargo", "build", "-q", "--target-dir", target], cwd=folder, check=True)
    return target / "debug" / "harness"


def expected_of(case: Case) -> tuple[Floats, float]:
    """onnxruntime's output without its integer kernels, which may saturate, and the size of a level."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [y] = onnxruntime.InferenceSession(case.model, options).run(None, {"x": case.x})
    if not case.is_quantized:
        return y.ravel(), 0.0
    graph = onnx.load(case.model).graph
    [last] = [node for node in graph.node if node.output[0] == graph.output[0].name]
    if last.op_type != "DequantizeLinear":
        return y.ravel(), float(np.ptp(y)) / 255
    [scale] = [numpy_helper.to_array(weight) for weight in graph.initializer if weight.name == last.input[1]]
    return y.ravel(), float(scale)


def check(case: Case, harness: Path) -> bool:
    runs = [
        subprocess.run([harness, name], input=case.x.tobytes(), stdout=subprocess.PIPE, check=True)
        for name in case.crates
    ]
    outputs = [np.frombuffer(run.stdout, np.float32) for run in runs]
    expected, level = expected_of(case)
    errors = np.abs(outputs[0] - expected)
    if case.is_quantized:
        levels = np.rint(errors / level)
        is_close, figure = (
            levels.max() <= MOST_LEVELS and levels.mean() <= MEAN_LEVELS,
            f"{levels.max():.0f} levels",
        )
    else:
        is_close, figure = np.allclose(outputs[0], expected, rtol=1e-4, atol=1e-5), f"{errors.max():.1e}"
    is_alike = all(np.array_equal(output, outputs[0]) for output in outputs)
    variants = "agree" if is_alike else "DIFFER"
    print(f"{case.model.name}: at most {figure} from onnxruntime; its variants {variants}")
    return bool(is_close and is_alike and np.ptp(expected) > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the anabranch command")
    command = parser.parse_args().command.resolve()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        cases = make_cases(command, Path(folder))
        harness = build_harness(cases, Path(folder))
        return 0 if all([check(case, harness) for case in cases]) else 1


if __name__ == "__main__":
    sys.exit(main())
