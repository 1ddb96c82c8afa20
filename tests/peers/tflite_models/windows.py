"""Random convolutions, dense layers, poolings and means."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .network import Network
from .writer import Tensor, integers

SAME, VALID = range(2)


def window(net: Network, x: Tensor, dilates: bool) -> tuple[list[int], list[int], dict[str, int]]:
    """A kernel's height and width, the output's, and the options."""
    padding, is_usual = net.pick([SAME, VALID]), net.chance(0.5)
    usual = net.pick([1, 3, 3, 5]), net.pick([1, 1, 2]), 1
    kernel, output, options = [], [], {"padding": padding}
    for side, length in zip("HW", x.shape[1:3], strict=True):
        odd = (
            net.pick([1, 2, 3, 4, 7, 10]),
            net.pick([1, 1, 2, 3, 4]),
            net.pick([1, 1, 2, 3]) if dilates else 1,
        )
        size, stride, dilation = usual if is_usual else odd
        if padding == VALID:
            size = min(size, (length - 1) // dilation + 1)
        starts = length if padding == SAME else length - (size - 1) * dilation
        kernel.append(size)
        output.append(-(-starts // stride))
        options |= {f"stride{side}": stride} | ({f"dilation{side}Factor": dilation} if dilates else {})
    return kernel, output, options


def filter_count(net: Network) -> int:
    return net.pick([1, 2, 3, 4, 5, 8, 8, 16, net.between(1, 40)])


def weighted(
    net: Network,
    name: str,
    x: Tensor,
    weight_shape: Sequence[int],
    axis: int,
    shape: Sequence[int],
    **options: Any,
) -> Tensor:
    """Adds a layer with random weights, whose filters lie along `axis`, and most often a bias."""
    filters, activation = weight_shape[axis], net.activation()
    depth = int(np.prod(weight_shape)) // filters
    magnitude = max(float(np.sqrt(np.mean(x.real() ** 2))), x.scales[0] if x.scales else 1e-3)
    deviation = net.around(1.5, 1) / magnitude / depth**0.5
    biases = net.rng.normal(0, 0.5, filters)
    if x.is_float:
        weights = Tensor(net.rng.normal(0, deviation, weight_shape).astype(np.float32))
        bias = Tensor(biases.astype(np.float32))
    else:
        weights = quantized_weights(net, weight_shape, axis, deviation, is_dense=name == "FULLY_CONNECTED")
        scales = [x.scales[0] * scale for scale in weights.scales]
        bias = Tensor(np.clip(biases / scales, -(2**24), 2**24).astype(np.int32), scales)
    weights.is_constant = bias.is_constant = True
    reach = 2.5 * (deviation * magnitude * depth**0.5 + 0.3)
    output = net.spanning(x, shape, -reach, reach, activation)
    biased: list[list[Tensor | None]] = [[bias]]
    # The wheel crashes on a depthwise layer whose bias is listed as absent.
    unbiased: list[list[Tensor | None]] = [[], [None]] if name == "FULLY_CONNECTED" else [[]]
    inputs = [x, weights, *net.pick(biased * 8 + unbiased)]
    return net.apply(name, inputs, output, fusedActivationFunction=activation, **options)


def quantized_weights(
    net: Network, shape: Sequence[int], axis: int, deviation: float, is_dense: bool
) -> Tensor:
    levels = net.rng.integers(net.pick([-127, -128]), 128, shape).astype(np.int8)
    if net.chance(0.15):
        levels *= net.rng.random(shape) < 0.3
    scale = deviation / 74
    if net.chance(0.5 if is_dense else 0.15):
        return Tensor(levels, [net.around(scale, 0.5)])
    scales = [net.around(scale, 1) for _ in range(shape[axis])]
    # A dead filter, a multiplier that is tiny or flushes to zero, and one that may be above 1.
    if len(scales) > 2 and net.chance(0.4):
        np.moveaxis(levels, axis, 0)[net.between(0, len(scales) - 1)] = 0
        scales[net.between(0, len(scales) - 1)] *= net.pick([2.0**-12, 2.0**-20, 2.0**-40])
        scales[net.between(0, len(scales) - 1)] *= net.pick([1, 2.0**6, 2.0**11])
    return Tensor(levels, scales, axis=axis)


def conv(net: Network, x: Tensor) -> Tensor:
    x = net.image(x)
    batch, _, _, channels = x.shape
    kernel, output, options = window(net, x, dilates=True)
    groups = (
        net.pick([count for count in range(1, channels + 1) if channels % count == 0])
        if net.chance(0.2)
        else 1
    )
    filters = filter_count(net) if groups == 1 else groups * net.between(1, 3)
    return weighted(
        net, "CONV_2D", x, [filters, *kernel, channels // groups], 0, [batch, *output, filters], **options
    )


def depthwise_conv(net: Network, x: Tensor) -> Tensor:
    x = net.image(x)
    batch, _, _, channels = x.shape
    kernel, output, options = window(net, x, dilates=True)
    options["depthMultiplier"] = net.pick([1, 1, 1, 2, 3, 8]) if channels <= 8 else 1
    filters = channels * options["depthMultiplier"]
    return weighted(
        net, "DEPTHWISE_CONV_2D", x, [1, *kernel, filters], 3, [batch, *output, filters], **options
    )


def fully_connected(net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape or [1])
    units, keeps_dims = filter_count(net), net.chance(0.3)
    depth = x.shape[-1] if keeps_dims else int(np.prod(x.shape[net.pick([1, 1, -1]) :]))
    shape = [*x.shape[:-1], units] if keeps_dims else [x.values.size // depth, units]
    return weighted(net, "FULLY_CONNECTED", x, [units, depth], 0, shape, keepNumDims=keeps_dims)


def pool(name: str, net: Network, x: Tensor) -> Tensor:
    x = net.image(x)
    kernel, output, options = window(net, x, dilates=False)
    if net.chance(0.2):
        kernel, output, options = x.shape[1:3], [1, 1], {"padding": VALID, "strideH": 1, "strideW": 1}
    options |= {
        "filterHeight": kernel[0],
        "filterWidth": kernel[1],
        "fusedActivationFunction": net.activation(),
    }
    return net.apply(name, [x], net.like(x, [x.shape[0], *output, x.shape[3]]), **options)


def mean(net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape or [1])
    rank, keeps_dims = len(x.shape), net.chance(0.5)
    axes = (
        [1, 2]
        if rank == 4 and net.chance(0.4)
        else [net.between(-rank, rank - 1) for _ in range(net.between(1, 3))]
    )
    means = x.real().mean(tuple({axis % rank for axis in axes}), keepdims=keeps_dims)
    output = (
        net.like(x, means.shape)
        if net.chance(0.3)
        else net.spanning(x, means.shape, means.min(), means.max())
    )
    return net.apply("MEAN", [x, integers(axes)], output, keepDims=keeps_dims)


def global_mean(net: Network, x: Tensor) -> Tensor:
    return net.apply("MEAN", [x, integers([1, 2])], net.like(x, [x.shape[0], x.shape[3]]), keepDims=False)
