"""Random operators that only move elements."""

from dataclasses import replace

import numpy as np

from .network import Network
from .wheel import random_values
from .writer import Tensor, integers

RANK_LIMIT = 4


def reshape(net: Network, x: Tensor) -> Tensor:
    shape, left = [], x.values.size
    for _ in range(net.between(0, RANK_LIMIT - 1)):
        shape.append(net.pick([length for length in range(1, left + 1) if left % length == 0]))
        left //= shape[-1]
    return net.reshape(x, [*shape, left]) if [*shape, left] != x.shape else expand_dims(net, x)


def keras_reshape(net: Network, x: Tensor) -> Tensor:
    """Keeps the batch and flattens the rest, with the arithmetic that Keras writes."""
    x = net.reshape(x, x.shape or [1])
    lengths = net.apply("SHAPE", [x], Tensor(np.zeros(len(x.shape), np.int32)), outType=2)
    bounds = [integers([0]), integers([1]), integers([1])]
    batch = net.apply("STRIDED_SLICE", [lengths, *bounds], net.like(lengths, []), shrinkAxisMask=1)
    shape = [x.shape[0], x.values.size // x.shape[0]]
    packed = net.apply("PACK", [batch, integers(shape[1])], net.like(lengths, [2]), valuesCount=2)
    return net.apply("RESHAPE", [x, packed], net.like(x, shape))


def expand_dims(net: Network, x: Tensor) -> Tensor:
    if len(x.shape) >= RANK_LIMIT:
        return squeeze(net, x) if 1 in x.shape else transpose(net, x)
    axis = net.between(-len(x.shape) - 1, len(x.shape))
    return net.apply("EXPAND_DIMS", [x, integers(axis)], net.like(x, np.expand_dims(x.values, axis).shape))


def squeeze(net: Network, x: Tensor) -> Tensor:
    if 1 not in x.shape:
        x = net.reshape(x, [1, x.values.size])
    axes = [axis for axis, length in enumerate(x.shape) if length == 1 and net.chance(0.6)]
    shape = x.values.squeeze(tuple(axes) or None).shape
    return net.apply("SQUEEZE", [x], net.like(x, shape), squeezeDims=axes)


def transpose(net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape or [1])
    order = net.rng.permutation(len(x.shape))
    return net.apply("TRANSPOSE", [x, integers(order)], net.like(x, x.values.transpose(order).shape))


def pad(name: str, net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape or [1])
    is_spatial = len(x.shape) == 4 and net.chance(0.5)
    pads = [[net.pick([0, 0, 1, 2, 3]) for _ in "ab"] for _ in x.shape]
    pads = [[0, 0], *pads[1:3], [0, 0]] if is_spatial else pads
    fill = replace(x, values=random_values(net.rng, [1], x.values.dtype), is_constant=True)
    inputs = [x, integers(pads), fill][: 3 if name == "PADV2" else 2]
    return net.apply(name, inputs, net.like(x, np.pad(x.values, pads).shape))


def strided_slice(net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape or [1])
    masks = {"beginMask": 0, "endMask": 0, "shrinkAxisMask": 0}
    bounds, shape = [], []
    for axis, length in enumerate(x.shape):
        step = net.pick([1, 1, 1, 2, 3, -1, -2])
        low, high = net.between(0, length // 3), length - 1 - net.between(0, (length - 1) // 3)
        begin, end = (low, high + 1) if step > 0 else (high, low - 1 - length)
        begin -= net.pick([0, 0, length])
        end += net.pick([0, 5]) if end == length else 0
        if len(x.shape) > 1 and net.chance(0.12):
            masks["shrinkAxisMask"] |= 1 << axis
            bounds.append([begin, begin + 1, 1])
            continue
        from_edge, to_edge = net.chance(0.3), net.chance(0.3)
        masks["beginMask"] |= from_edge << axis
        masks["endMask"] |= to_edge << axis
        bounds.append([begin, end, step])
        shape.append(len(range(length)[None if from_edge else begin : None if to_edge else end : step]))
    return net.apply("STRIDED_SLICE", [x, *map(integers, np.transpose(bounds))], net.like(x, shape), **masks)


def companion(net: Network, x: Tensor, shape: list[int]) -> Tensor:
    """An input or a constant with the quantisation of `x`."""
    tensor = replace(x, values=random_values(net.rng, shape, x.values.dtype))
    return (
        replace(tensor, is_constant=True) if len(net.inputs) > 2 or net.chance(0.5) else net.add_input(tensor)
    )


def concatenation(net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape or [1])
    axis = net.pick([-1, net.between(-len(x.shape), len(x.shape) - 1)])
    parts = [x]
    for _ in range(net.between(1, 3)):
        shape = x.shape
        shape[axis] = net.between(1, 5)
        parts.insert(net.between(0, len(parts)), x if net.chance(0.2) else companion(net, x, shape))
    return join(net, parts, axis)


def join(net: Network, parts: list[Tensor], axis: int) -> Tensor:
    shape = np.concatenate([part.values for part in parts], axis).shape
    return net.apply("CONCATENATION", parts, net.like(parts[0], shape), axis=axis)


def pack(net: Network, x: Tensor) -> Tensor:
    x = net.reshape(x, x.shape if len(x.shape) < RANK_LIMIT else [x.shape[0] * x.shape[1], *x.shape[2:]])
    parts, axis = [x, companion(net, x, x.shape)], net.between(-len(x.shape) - 1, len(x.shape))
    shape = np.stack([part.values for part in parts], axis).shape
    return net.apply("PACK", parts, net.like(x, shape), valuesCount=2, axis=axis)
