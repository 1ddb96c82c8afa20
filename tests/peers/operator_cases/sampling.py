"""Sampling images at places that the data decides; determinants and inverses."""

from itertools import product
from typing import Any

import numpy as np

from . import Array, Case, Iterator, Rng, constant, floats, graph, integers, node, single

MODES = ["linear", "nearest", "cubic"]
PADDINGS = ["zeros", "border", "reflection"]
WILD = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e19, -1e10, 1e6], np.float32)


def grid_sample(rng: Rng) -> Iterator[Case]:
    x, grid = floats(rng, 2, 5, 4, 7), floats(rng, 2, 9, 30, 2, low=-4, high=4)
    # Eighths put points on pixels, and halfway between them.
    grid[0] = (grid[0] * 4).round() / 8
    for mode, padding, aligned in product(MODES, PADDINGS, [0, 1]):
        yield single("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
    for mode, padding in zip(MODES, PADDINGS, strict=True):
        wild = rng.choice(WILD, (2, 3, 9, 2))
        yield single("GridSample", x, wild, mode=mode, padding_mode=padding).satisfying(
            lambda y: np.isfinite(y).all()
        )
        for sizes in [(5,), (3, 1, 4), (2, 3, 2, 2)]:
            points = floats(rng, 1, *[2] * len(sizes), len(sizes))
            case = single("GridSample", floats(rng, 1, 2, *sizes), points, mode=mode, padding_mode=padding)
            yield case.by_reference()
    for channels in [1, 3]:
        yield single("GridSample", x[:, :channels], grid / 3)
    yield single("GridSample", x, grid, mode="bicubic", opset=16)
    yield single("com.microsoft.GridSample", x, grid, mode="bilinear")
    yield single("GridSample", x.astype(np.float64), grid.astype(np.float64))
    halves = x.astype(np.float16)
    (expected,) = single("GridSample", halves.astype(np.float32), grid).expected_outputs()
    yield single("GridSample", halves, grid).expecting(expected.astype(np.float16))
    yield single("GridSample", x[..., :1], grid, padding_mode="reflection", align_corners=1)
    yield single("GridSample", x, grid[:, :0])
    yield single("GridSample", x[..., :0], grid).refused("no pixels")
    yield single("GridSample", x, grid[:1]).refused("does not fit")


def affine_grid(rng: Rng) -> Iterator[Case]:
    for size, aligned in product([[2, 3, 4, 5], [1, 1, 3, 2, 4], [2, 1, 1, 3]], [0, 1]):
        theta = floats(rng, size[0], len(size) - 2, len(size) - 1)
        yield single("AffineGrid", theta, constant(size), align_corners=aligned)


def deform_conv(rng: Rng) -> Iterator[Case]:
    x, bias = floats(rng, 2, 12, 7, 6), floats(rng, 6)
    for groups, offset_groups in [(1, 1), (2, 3), (3, 2)]:
        weights = floats(rng, 6, 12 // groups, 3, 2)
        offsets = floats(rng, 2, offset_groups * 12, 4, 5, low=-3, high=3)
        mask = floats(rng, 2, offset_groups * 6, 4, 5)
        for operands in [(weights, offsets, bias, mask), (constant(weights), offsets)]:
            yield single(
                "DeformConv",
                x,
                *operands,
                group=groups,
                offset_group=offset_groups,
                strides=[2, 1],
                dilations=[1, 2],
                pads=[1, 0, 1, 1],
            )
    weights, volume = floats(rng, 2, 3, 2, 1, 2), floats(rng, 1, 3, 3, 2, 4)
    still = np.zeros((1, 12, 2, 2, 3), np.float32)
    yield single("DeformConv", volume, weights, still).like(single("Conv", volume, weights))
    yield single("DeformConv", volume, weights, still[:, :8]).refused("the offset is")


def regions(rng: Rng) -> Iterator[Case]:
    x, indices = floats(rng, 2, 5, 9, 12), integers(rng, 20, low=0, high=1)
    boxes = floats(rng, 20, 4, low=-8, high=22)
    boxes[:, 2:] = boxes[:, :2] + floats(rng, 20, 2, low=0, high=25)
    boxes[0] = [-300, -200, 400, 100]

    def roi_align(boxes: Array, indices: Array, **attributes: Any) -> Case:
        settings: dict[str, Any] = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "opset": 16}
        return single("RoiAlign", x.astype(boxes.dtype), boxes, indices, **settings | attributes)

    for mode, ratio, shift in product(["avg", "max"], [0, 2], ["output_half_pixel", None]):
        yield roi_align(boxes, indices, mode=mode, sampling_ratio=ratio, coordinate_transformation_mode=shift)
    yield roi_align(boxes[:, ::-1].copy(), indices, opset=10)
    yield roi_align(boxes.astype(np.float64), indices).within(1e-5, 1e-6)
    yield roi_align(boxes[:0], indices[:0])
    yield roi_align(boxes, indices + 1).refused("index 2 is out of range")
    wild = np.where(floats(rng, 20, 4) > 0, rng.choice(WILD, (20, 4)), boxes)
    for mode in ["avg", "max"]:
        yield roi_align(wild, indices, mode=mode).satisfying(lambda y: np.isfinite(y).all())

    for corners in [boxes, wild]:
        rois = np.column_stack([indices.astype(np.float32), corners])
        case = single("MaxRoiPool", x, rois, pooled_shape=[3, 2], spatial_scale=0.5, opset=16)
        yield case if corners is boxes else case.satisfying(lambda y: np.isfinite(y).all())

    crops = floats(rng, 20, 4, low=-0.2, high=1.2)
    crops[0] = [0, 0, 1, 1]
    for mode, size in product(["bilinear", "nearest"], [[4, 7], [1, 3]]):
        operands = (x, crops, indices.astype(np.int32), constant(size, np.int32))
        yield single("com.microsoft.CropAndResize", *operands, mode=mode, extrapolation_value=7.0)


def merged_levels(rng: Rng) -> Iterator[Case]:
    """How torchvision's detectors put pooled regions back in order, and forms that only resemble that."""
    for axis, narrow, wide in [
        (0, (2, 1, 1), (2, 3, 4)),
        (1, (2, 1), (5, 2, 4)),
        (0, (2, 1, 1), (2, 3, 2)),
        (0, (2, 3, 1), (2, 3, 4)),
    ]:
        nodes = [
            node("Expand", "narrow shape", "indices"),
            node("ScatterElements", "x indices updates", "y", axis=axis, reduction="add"),
        ]
        given = {
            "x": floats(rng, 5, 3, 4),
            "narrow": integers(rng, *narrow, low=-3, high=2),
            "updates": floats(rng, *wide),
        }
        yield graph(f"scatter by {narrow} as {wide}", nodes, {**given, "shape": constant(wide)}, "y")


def matrices(rng: Rng) -> Iterator[Case]:
    for shape in [(1, 1), (7, 7), (3, 2, 4, 4)]:
        x = floats(rng, *shape)
        yield single("Det", x)
        yield single("com.microsoft.Inverse", x).within(1e-3, 1e-4)
    yield single("Det", np.array([[[0, 1], [1, 0]], [[0, 1], [0, 2]]], np.float32)).expecting(
        np.array([-1, 0], np.float32)
    )
    x = floats(rng, 5, 5, dtype=np.float64)
    yield single("Det", x).expecting(np.linalg.det(x))
    yield single("Det", floats(rng, 2, 0, 0)).expecting(np.ones(2, np.float32))
    yield single("Det", floats(rng, 2, 3)).refused("not square")


def cases(rng: Rng) -> Iterator[Case]:
    for group in [grid_sample, affine_grid, deform_conv, regions, merged_levels, matrices]:
        yield from group(rng)
