"""Random activations, arithmetic and conversions."""

from dataclasses import replace
from typing import Any

import numpy as np

from .network import Network
from .writer import Tensor

# From here on, the wheel's int8 softmax of equal inputs shifts by more than 31 bits.
SOFTMAX_LIMIT = 512


def fixed_output(net: Network, x: Tensor, scale: float, zero_point: int) -> Tensor:
    output = net.like(x, x.shape)
    return output if x.is_float else replace(output, scales=[scale], zero_point=zero_point)


def softmax(net: Network, x: Tensor) -> Tensor:
    if not x.shape or x.shape[-1] >= SOFTMAX_LIMIT:
        return logistic(net, x)
    beta = net.pick([1.0, 1.0, net.around(1, 3)])
    return net.apply("SOFTMAX", [x], fixed_output(net, x, 1 / 256, -128), beta=beta)


def logistic(net: Network, x: Tensor) -> Tensor:
    return net.apply("LOGISTIC", [x], fixed_output(net, x, 1 / 256, -128))


def tanh(net: Network, x: Tensor) -> Tensor:
    return net.apply("TANH", [x], fixed_output(net, x, 1 / 128, 0))


def rectifier(name: str, net: Network, x: Tensor) -> Tensor:
    options = {"alpha": net.pick([0.01, 0.2, net.around(0.3, 3), -0.5])} if name == "LEAKY_RELU" else {}
    output = net.spanning(x, x.shape, x.real().min() / 4, x.real().max())
    return net.apply(name, [x], net.like(x, x.shape) if net.chance(0.3) else output, **options)


def partner(net: Network, x: Tensor) -> Tensor:
    """A tensor that broadcasts with `x`: an earlier one, an input or a constant."""
    made = [*net.inputs, *(operator.output for operator in net.operators)]
    earlier = [y for y in made if y.values.dtype == x.values.dtype and y is not x and stretches(y, x)]
    if earlier and net.chance(0.8):
        return net.pick(earlier)
    if net.chance(0.1):
        return x
    shape = x.shape
    if net.chance(0.6):
        shape = [net.pick([1, length, length]) for length in shape][net.between(0, len(shape)) :]
        shape = [
            net.pick([1, 1, 3]) if own == 1 else length
            for length, own in zip(shape[::-1], x.shape[::-1], strict=False)
        ][::-1]
    tensor = net.random_tensor(shape, x.values.dtype)
    return (
        replace(tensor, is_constant=True) if len(net.inputs) > 2 or net.chance(0.6) else net.add_input(tensor)
    )


def stretches(small: Tensor, large: Tensor) -> bool:
    pairs = zip(small.shape[::-1], large.shape[::-1], strict=False)
    return len(small.shape) <= len(large.shape) and all(length in (1, wanted) for length, wanted in pairs)


def binary(name: str, net: Network, x: Tensor, y: Tensor | None = None) -> Tensor:
    y = y or partner(net, x)
    a, b = net.pick([(x, y), (x, y), (y, x)])
    function: Any = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[name]
    result, activation = function(a.real(), b.real()), net.activation()
    output = net.spanning(x, result.shape, result.min(), result.max(), activation)
    return net.apply(name, [a, b], output, fusedActivationFunction=activation)


def convert(net: Network, x: Tensor, dtype: Any) -> Tensor:
    """Quantises, dequantises or requantises."""
    if dtype == np.float32:
        return net.apply("DEQUANTIZE", [x], Tensor(np.zeros(x.shape, np.float32)))
    levels = Tensor(
        np.zeros(x.shape, np.int8), x.scales or [1e-3], x.zero_point - 128 * (x.values.dtype == np.uint8)
    )
    if x.values.dtype in (np.float32, dtype) or net.chance(0.5):
        levels = net.spanning(levels, x.shape, x.real().min(), x.real().max())
    output = Tensor(levels.values.astype(dtype), levels.scales, levels.zero_point + 128 * (dtype == np.uint8))
    return net.apply("QUANTIZE", [x], output)


def requantize(net: Network, x: Tensor) -> Tensor:
    """To int8 again, directly or through another type."""
    if x.is_float:
        return rectifier("RELU", net, x)
    through = net.pick([None, None, np.uint8, np.float32])
    return convert(net, convert(net, x, through) if through else x, np.int8)
