"""Writes seeded random TFLite models of odd shapes.

Beside each NAME.tflite goes NAME.npz, with `input0`, `input1`... and the wheel's `output0`, `output1`...
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tflite_models import elementwise, movement, wheel, windows
from tflite_models.network import Network
from tflite_models.writer import Tensor

Layer = Callable[[Network, Tensor], Tensor]

LAYERS: dict[str, Layer] = {
    "conv": windows.conv,
    "depthwise": windows.depthwise_conv,
    "dense": windows.fully_connected,
    "average_pool": partial(windows.pool, "AVERAGE_POOL_2D"),
    "max_pool": partial(windows.pool, "MAX_POOL_2D"),
    "mean": windows.mean,
    **{name.lower(): partial(elementwise.binary, name) for name in ["ADD", "SUB", "MUL"]},
    "softmax": elementwise.softmax,
    "logistic": elementwise.logistic,
    "tanh": elementwise.tanh,
    **{
        name.lower(): partial(elementwise.rectifier, name)
        for name in ["RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH"]
    },
    "requantize": elementwise.requantize,
    **{name.lower(): partial(movement.pad, name) for name in ["PAD", "PADV2"]},
    "concatenation": movement.concatenation,
    "pack": movement.pack,
    "reshape": movement.reshape,
    "keras_reshape": movement.keras_reshape,
    "squeeze": movement.squeeze,
    "expand_dims": movement.expand_dims,
    "transpose": movement.transpose,
    "strided_slice": movement.strided_slice,
}

# What real image models are mostly made of.
COMMON = ["conv", "conv", "conv", "depthwise", "depthwise", "add", "max_pool", "average_pool", "pad"]

# Models take these in turn. A `network` has any layers, and a `stack` the common ones on a taller image.
KINDS = [
    kind
    for pair in zip(LAYERS, ["conv", "network", "depthwise", "stack", "dense", "network"] * 5, strict=False)
    for kind in pair
]

# A network's tensors are cut down when they grow past this.
MOST_ELEMENTS = 6000


def input_shape(net: Network, kind: str) -> list[int]:
    batch = net.pick([1, 1, 1, 1, 2, 3])
    channels = net.pick([1, 2, 3, 4, 8, 16, net.between(1, 20)])
    if kind == "stack":
        return [1, net.between(12, 32), net.between(4, 20), min(channels, 8)]
    shape = [batch, net.between(1, 13), net.between(1, 13), channels]
    is_image = kind in ("conv", "depthwise", "average_pool", "max_pool") or net.chance(0.6)
    return (
        shape
        if is_image
        else net.pick([[batch, net.between(1, 200)], shape[1:], shape[:3], [net.between(1, 99)]])
    )


def branches(net: Network, x: Tensor) -> Tensor:
    """Gates `x` as a squeeze-and-excitation block does, or joins it with what a convolution makes of it."""
    x = net.image(x)
    batch, _, _, channels = x.shape
    if net.chance(0.3):
        pooled = windows.global_mean(net, x)
        gate = windows.weighted(net, "FULLY_CONNECTED", pooled, [channels, channels], 0, [batch, channels])
        return elementwise.binary(
            "MUL", net, x, net.reshape(elementwise.logistic(net, gate), [batch, 1, 1, channels])
        )
    options = {"padding": windows.SAME, "strideH": 1, "strideW": 1}
    size = net.pick([1, 3]) if channels < 50 else 1
    y = windows.weighted(net, "CONV_2D", x, [channels, size, size, channels], 0, x.shape, **options)
    if net.chance(0.6):
        return elementwise.binary("ADD", net, x, y)
    y = y if y.is_float else net.apply("QUANTIZE", [y], net.like(x, y.shape))
    return movement.join(net, [x, y], net.pick([3, 3, 1, 2]))


def deep_network(net: Network, x: Tensor, layers: list[str]) -> list[Tensor]:
    """Returns the outputs."""
    made = [x]
    for _ in range(net.between(3, 10)):
        x = made[-1] if net.chance(0.9) else net.pick(made)
        while x.values.size > MOST_ELEMENTS:
            x = movement.strided_slice(net, x)
        is_branched = x.shape[-1:] < [100] and net.chance(0.2)
        made.append(branches(net, x) if is_branched else LAYERS[net.pick(layers)](net, x))
    read = {tensor for operator in net.operators for tensor in operator.inputs}
    return [tensor for tensor in made[1:] if tensor not in read or net.chance(0.05)]


def random_model(seed: int, number: int, floats: float = 0.2) -> tuple[str, bytes]:
    """A name and a file. `floats` is the chance that it computes in float32."""
    net, kind = Network(np.random.default_rng([seed, number])), KINDS[number % len(KINDS)]
    body: Any = np.float32 if net.chance(floats) else np.int8
    ends: list[Any] = [body] if body == np.float32 else [body] * 8 + [np.uint8, np.float32]
    x = net.add_input(net.random_tensor(input_shape(net, kind), net.pick(ends)))
    x = x if x.values.dtype == body else elementwise.convert(net, x, body)
    if kind in LAYERS:
        outputs = [LAYERS[kind](net, x)]
    else:
        outputs = deep_network(net, x, COMMON if kind == "stack" else [*COMMON, *LAYERS])
    end = net.pick(ends)
    outputs = outputs if end == body else [elementwise.convert(net, output, end) for output in outputs]
    return f"{seed}_{number:04}_{kind}_{np.dtype(body).name}", net.to_file(outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=len(KINDS), help="the default has each kind of layer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--floats", type=float, default=0.2, help="the share of models that compute in float32"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number in range(arguments.count):
        name, file = random_model(arguments.seed, number, arguments.floats)
        inputs = wheel.random_inputs(file, np.random.default_rng([arguments.seed, number]))
        arrays: dict[str, Any] = {f"input{at}": array for at, array in enumerate(inputs)}
        arrays |= {f"output{at}": array for at, array in enumerate(wheel.run(file, inputs))}
        (arguments.folder / f"{name}.tflite").write_bytes(file)
        np.savez(arguments.folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    main()
