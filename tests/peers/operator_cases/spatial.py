"""Poolings, Col2Im, and the corners of windows and of Resize."""

from itertools import product
from typing import Any

import numpy as np

from . import Case, Iterator, Rng, constant, floats, graph, integers, node, single


def exported(case: Case) -> Case:
    case.model.producer_name = "an exporter"
    return case


def poolings(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3, 7, 6)
    for p in [1, 2, 3]:
        yield single("LpPool", x, p=p, kernel_shape=[3, 2], strides=[3, 2], pads=[1, 0, 0, 1], ceil_mode=1)
        yield single("GlobalLpPool", x, p=p, opset=18)
    for operator in ["AveragePool", "LpPool", "MaxPool"]:
        yield single(operator, x, kernel_shape=[3, 2], auto_pad="SAME_LOWER", pads=[2, 1, 0, 1])
        yield single(operator, x, kernel_shape=[8, 2], strides=[2, 1])
        yield single(operator, x, kernel_shape=[8, 2])
        yield single(operator, x[:0], kernel_shape=[2, 2])
    yield single("AveragePool", x, kernel_shape=[9, 7], strides=[7, 7], count_include_pad=1)
    yield single("MaxPool", x, kernel_shape=[9, 2]).refused("the kernel spans 9")
    yield single("Conv", x, floats(rng, 1, 3, 2, 2), auto_pad="VALID", pads=[1] * 4).refused("both auto_pad")
    for dtype, outputs in [(np.int8, 1), (np.uint8, 2)]:
        levels = integers(rng, 1, 2, 5, 5, low=-128, high=127).astype(dtype)
        yield single("MaxPool", levels, kernel_shape=[2, 3], pads=[1, 1, 1, 1], outputs=outputs)


def unpooling(rng: Rng) -> Iterator[Case]:
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pool = node("MaxPool", "x", "maxima indices", **window)
    x = floats(rng, 2, 3, 7, 5)
    unpool = node("MaxUnpool", "maxima indices shape", "y", **window)
    yield graph("unpool to an odd shape", [pool, unpool], {"x": x, "shape": constant(x.shape)}, "y")
    values, indices = floats(rng, 1, 2, 3), np.array([[[0, 3, 4], [5, 8, 9]]])
    yield single("MaxUnpool", values, indices, kernel_shape=[2], strides=[2], pads=[1, 0])
    yield single("MaxUnpool", values, indices, kernel_shape=[2]).refused("out of range")
    operands = (values, indices, constant([1, 2, 7]))
    yield exported(single("MaxUnpool", *operands, kernel_shape=[2], strides=[2]))
    yield single("MaxUnpool", *operands, kernel_shape=[2], strides=[2]).refused("disagree")


def col2im(rng: Rng) -> Iterator[Case]:
    image, block = constant([6, 5]), constant([3, 2])
    yield single("Col2Im", floats(rng, 2, 18, 16), image, block)
    yield single(
        "Col2Im", floats(rng, 1, 12, 15), image, block, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]
    )
    yield single(
        "Col2Im", floats(rng, 1, 10, 8), constant([2, 3]), constant([1, 5]), strides=[1, 2], pads=[0, 6, 0, 3]
    )
    ones = np.ones((1, 2, 2), np.int32)
    yield single("Col2Im", ones, constant([3]), constant([2])).expecting(np.array([[[1, 2, 1]]], np.int32))
    yield single("Col2Im", floats(rng, 1, 8, 8), constant([3, 2, 3]), constant([2, 1, 2]))
    yield single("Col2Im", floats(rng, 1, 18, 15), image, block).refused("does not hold 16 blocks")


def resizing(rng: Rng) -> Iterator[Case]:
    x, scales = floats(rng, 1, 2, 5, 7), constant([1, 1, 0.5, 0.5])
    corners: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    yield exported(single("Resize", x, None, scales, **corners))
    yield single("Resize", x, None, scales, **corners).refused("disagree")
    sizes = constant([1, 2, 9, 4])
    for roi, antialias in product([None, constant([0, 0, 0.2, 0.1, 1, 1, 0.9, 0.7])], [0, 1]):
        crop: dict[str, Any] = {
            "coordinate_transformation_mode": "tf_crop_and_resize",
            "antialias": antialias,
        }
        yield single("Resize", x, roi, None, sizes, mode="linear", **crop)
    pixels = integers(rng, 1, 2, 5, 7, low=0, high=255, dtype=np.uint8)
    yield single("Resize", pixels, None, constant([1.0, 1, 2, 4]), mode="linear")
    yield single("Resize", pixels, None, None, constant([1, 2, 10, 28]), mode="linear", antialias=1)
    yield single("Resize", pixels // 128 * 255, None, None, sizes, mode="cubic", antialias=1)


def old_opsets(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 1, 2, 4, 3)
    for old, new in [("nearest", "nearest"), ("bilinear", "linear")]:
        modern = single("Upsample", x, constant([1.0, 1, 2, 3]), mode=new, opset=9)
        yield single("Upsample", x, height_scale=2.0, width_scale=3.0, mode=old, opset=1).like(modern)
    yield single("LpPool", x, p=3.0, kernel_shape=[2, 2], opset=1).like(
        single("LpPool", x, p=3, kernel_shape=[2, 2])
    )
    yield single("GlobalLpPool", x, p=1.0, opset=1).like(single("GlobalLpPool", x, p=1, opset=18))
    padded = single("AveragePool", x, kernel_shape=[2, 2], pads=[1] * 4)
    yield single("AveragePool", x, kernel_shape=[2, 2], pads=[1] * 4, opset=6).like(padded)


def cases(rng: Rng) -> Iterator[Case]:
    for group in [poolings, unpooling, col2im, resizing, old_opsets]:
        yield from group(rng)
