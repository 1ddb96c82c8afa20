"""Operators that make, rearrange, pick or count elements."""

import numpy as np
from onnx import TensorProto

from . import Case, Iterator, Rng, constant, floats, integers, single


def shapes(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3, 4, 6)
    yield single("SpaceToDepth", x, blocksize=2)
    yield single("SpaceToDepth", x, blocksize=2, mode="CRD", opset=28)
    yield single("SpaceToDepth", x, blocksize=3).refused("does not divide")
    yield single("CenterCropPad", x, constant([5, 2, 1, 10]))
    yield single("CenterCropPad", x, constant([3, 8]), axes=[-1, 1])
    yield single("Split", x, outputs="first _", opset=13).expecting(x[:1])
    yield single("Squeeze", floats(rng, 1, 3, 1), constant([0, 0, -3]))
    yield single("Split", x, constant([], np.int64), axis=2, outputs=2, opset=13).expecting(
        *np.split(x, 2, 2)
    )
    yield single("Pad", x[0, 0], constant([1, 0, 0, 2]), constant([], np.float32)).expecting(
        np.pad(x[0, 0], [(1, 0), (0, 2)])
    )
    yield single("Pad", x[0, 0].astype(np.float64), pads=[1, 0, 0, 2], value=1.5, opset=10)
    for old, new in [([0, 6], [-1, 2]), ([2, 0], [0, -1])]:
        yield single("Reshape", floats(rng, *old), np.array(new))
    yield single("Reshape", floats(rng, 0, 3), constant([0, -1])).refused("cannot reshape")
    for empty in [[0], [7, 0], [2, 0]]:
        yield single("Concat", floats(rng, *empty), x[:, 0, 0], axis=1).expecting(x[:, 0, 0])
    yield single("Concat", floats(rng, 0, 2), floats(rng, 0, 3), axis=1)
    yield single("Concat", floats(rng, 0, 2), floats(rng, 1, 3), axis=1).refused("cannot join")
    row, matrix = floats(rng, 3), floats(rng, 3, 2)
    yield single("Gemm", row, matrix).expecting(row[None] @ matrix)


def constants(rng: Rng) -> Iterator[Case]:
    for k in [None, 2, -1, 9]:
        yield single("EyeLike", floats(rng, 3, 4), k=k)
    yield single("EyeLike", integers(rng, 4, 2), dtype=TensorProto.DOUBLE)
    for dtype in [np.float32, np.float64, np.int16]:
        yield single("Range", *[constant(bound, dtype) for bound in [9.1, -3, -1.1]])


def indices(rng: Rng) -> Iterator[Case]:
    values = np.array([-2, 5], np.float32)
    for axis in [None, 0, 1, -3]:
        yield single("OneHot", integers(rng, 2, 9, low=-6, high=6), constant(4), values, axis=axis)
    yield single("OneHot", np.array([0.9, 2.2, -1], np.float32), constant([3.5]), values)
    yield single("OneHot", np.array(1), constant(3), np.array([0, 1])).expecting([0, 1, 0])
    x, lengths = floats(rng, 4, 4, 3), np.array([4, 1, 0, 3])
    yield single("ReverseSequence", x, lengths)
    yield single("ReverseSequence", x[:, :, 0], lengths, batch_axis=0, time_axis=1)
    for bad in [5, -1]:
        yield single("ReverseSequence", x, np.array([1, bad, 1, 1])).refused("out of range")
    yield single("Scatter", x[0], np.array([[2, 0], [1, -1]]), floats(rng, 2, 2), axis=1, opset=10)


def ngrams(rng: Rng) -> Iterator[Case]:
    grams = [[-1], [2], [0, 1], [1, 1], [2, -1], [0, 1, 2], [1, 0, 0], [2, 2, 2]]
    pool = {
        "pool_int64s": [token for gram in grams for token in gram],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": rng.permutation(len(grams)).tolist(),
    }
    for mode in ["TF", "IDF", "TFIDF"]:
        for shape, shortest, longest, skips in [
            ([3, 30], 1, 3, 0),
            ([25], 2, 3, 2),
            ([2, 4], 1, 2, 9),
            ([0], 1, 1, 0),
        ]:
            lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
            weights = floats(rng, len(grams)).tolist() if skips else None
            tokens = integers(rng, *shape, low=-2, high=2)
            yield single("TfIdfVectorizer", tokens, mode=mode, weights=weights, **pool, **lengths)


def cases(rng: Rng) -> Iterator[Case]:
    for group in [shapes, constants, indices, ngrams]:
        yield from group(rng)
