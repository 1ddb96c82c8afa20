"""Searching and sorting."""

import numpy as np

from . import Array, Case, Iterator, Rng, constant, floats, integers, single

TYPES = [np.float32, np.int64, np.int32]


def top_k(rng: Rng) -> Iterator[Case]:
    for dtype in TYPES:
        x = integers(rng, 3, 70, 2, dtype=dtype)
        for axis, k, largest in [(1, 5, 1), (1, 70, 0), (0, 1, 0), (-1, 0, 1)]:
            yield single("TopK", x, constant([k]), axis=axis, largest=largest, outputs=2)
    yield single("TopK", floats(rng, 6, 3000), np.array([300]), outputs=2)
    yield single("TopK", floats(rng, 2, 9), k=4, opset=9, outputs=2)
    yield single("TopK", floats(rng, 0, 9), constant([2]), outputs=2)
    yield single("TopK", np.array([2**62, 2**62 + 1, -(2**63)]), constant([2]), outputs=2)
    odd = np.array([1, np.nan, -0.0, 0, -np.inf, -np.nan, np.inf], np.float32)
    yield single("TopK", odd, constant([3]), outputs=2).expecting(odd[[1, 5, 6]], [1, 5, 6])
    yield single("TopK", odd, constant([3]), largest=0, outputs=2).expecting(odd[[4, 2, 3]], [4, 2, 3])
    yield single("TopK", odd, constant([8]), outputs=2).refused("only 7 elements")


def non_zero_and_compress(rng: Rng) -> Iterator[Case]:
    for dtype in [*TYPES, np.bool_]:
        yield single("NonZero", integers(rng, 4, 1, 5, 3, low=-1, high=1).astype(dtype))
    for values in [0, 3, [], [[], []], [0, 0], [np.nan, -0.0, 1]]:
        yield single("NonZero", np.array(values, np.float32))
    x = floats(rng, 3, 4, 5)
    for axis, length in [(None, 60), (None, 7), (0, 3), (-1, 9), (1, 0)]:
        yield single("Compress", x, floats(rng, length) > 0, axis=axis)
    yield single("Compress", x > 0, constant([True, False, True]), axis=1)
    yield single("Compress", x, np.zeros(3, bool), axis=0)


def unique(rng: Rng) -> Iterator[Case]:
    for dtype, is_sorted in [(np.float32, 1), (np.int64, 0)]:
        yield single("Unique", integers(rng, 5, 9, dtype=dtype), sorted=is_sorted, outputs=4)
        x = integers(rng, 2, 30, 2, low=-1, high=0, dtype=dtype)
        for axis in [0, 1, -1]:
            yield single("Unique", x, axis=axis, sorted=is_sorted, outputs=4)
    yield single("Unique", np.array(2), outputs=4).expecting([2], [0], [0], [1])
    yield single("Unique", integers(rng, 0), sorted=0, outputs=4).expecting(*[np.zeros(0, np.int64)] * 4)
    odd = np.array([np.nan, 0, -0.0, np.nan, -1], np.float32)
    yield single("Unique", odd, outputs=4).expecting(odd[[4, 1, 0]], [4, 1, 0], [2, 1, 1, 2, 0], [1, 2, 2])


def suppression(rng: Rng) -> Iterator[Case]:
    def one(value: float) -> Array:
        return np.array([value], np.float32)

    boxes = floats(rng, 2, 400, 4, low=0)
    # Rounding makes ties.
    scores = floats(rng, 2, 3, 400).round(1)
    for is_centered in [0, 1]:
        for limit in (np.array([7]), constant([7]), constant(2**63 - 1), constant([-1]), None):
            operands = (boxes, scores, limit, one(0.3), one(-0.5))
            yield single("NonMaxSuppression", *operands, center_point_box=is_centered)
    for overlap in [None, one(0.8), one(1)]:
        yield single("NonMaxSuppression", boxes, scores, constant([300]), overlap)
    yield single("NonMaxSuppression", boxes.round(), scores, constant([300]), one(0.5))
    yield single("NonMaxSuppression", boxes, scores, constant([9]), one(0.5), one(2))
    yield single("NonMaxSuppression", boxes[:, :0], scores[..., :0], constant([9]))
    yield single("NonMaxSuppression", boxes, scores, constant([9]), one(2)).refused("iou_threshold is 2")
    yield single("NonMaxSuppression", boxes[:1], scores).refused("do not fit")


def other_types(rng: Rng) -> Iterator[Case]:
    for dtype in [np.float16, np.float64, np.int8, np.uint16, np.uint64]:
        x = integers(rng, 40).astype(dtype)
        order = np.argsort(x, kind="stable")[:9]
        yield single("TopK", x, constant([9]), largest=0, outputs=2).expecting(x[order], order)
        yield single("NonZero", x).expecting(np.stack(x.nonzero()))
        yield single("Compress", x, x > 3).expecting(x[x > 3])
        yield single("Unique", x, outputs=4).expecting(*np.unique(x, True, True, True))


def cases(rng: Rng) -> Iterator[Case]:
    for group in [top_k, non_zero_and_compress, unique, suppression, other_types]:
        yield from group(rng)
