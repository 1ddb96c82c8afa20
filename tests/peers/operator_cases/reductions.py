"""Reductions, normalisations, losses and Einsum."""

import numpy as np

from . import Case, Iterator, Rng, constant, floats, integers, single


def reductions(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3, 4, low=0.1, high=3)
    for operator in ["ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"]:
        yield single(operator, x)
        yield single(operator, x, constant([2, 0]), keepdims=0)
        yield single(operator, x, axes=[-2], opset=13)
        yield single(operator, x, constant([], np.int64), noop_with_empty_axes=1)
        yield single(operator, floats(rng, 2, 0), constant([1]))
        yield single(operator, integers(rng, 3, 4, low=1, dtype=np.int32), constant([1]))
    yield single("ReduceSum", x, constant([1, -2, 1]))
    yield single("ReduceMean", floats(rng, 2, 0), constant([1]))
    yield single("ReduceL2", x.astype(np.float64), constant([1]))
    extremes = np.array(
        [[1e4, 1e4], [-1e4, -1e4], [-np.inf, 3], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1]]
    )
    with np.errstate(invalid="ignore"):
        sums = np.logaddexp.reduce(extremes, 1, keepdims=True).astype(np.float32)
    yield single("ReduceLogSumExp", extremes.astype(np.float32), constant([1])).expecting(sums).within(1e-6)
    for exclusive, reverse, axis in [(0, 0, 0), (1, 0, 1), (0, 1, -1), (1, 1, 1)]:
        for factors in [x, integers(rng, 3, 4)]:
            yield single("CumProd", factors, constant(axis), exclusive=exclusive, reverse=reverse, opset=26)
    ties = integers(rng, 3, 4, 5, low=0, high=2, dtype=np.float32)
    for opset in [11, 13]:
        for hard_axis in [None, 0, 1]:
            yield single("Hardmax", ties, axis=hard_axis, opset=opset)
    yield single("Hardmax", floats(rng, 2, 0))


def normalizations(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3, 4, 5)
    for p in [1, 2]:
        yield single("LpNormalization", x, p=p, axis=1)
        yield single("LpNormalization", np.array([[0, 0], [3, -4]], np.float32), p=p)
    yield single("MeanVarianceNormalization", x)
    yield single("MeanVarianceNormalization", x, axes=[1, -1])
    for across, variance in [(0, 1), (1, 1), (0, 0), (1, 0)]:
        yield single(
            "MeanVarianceNormalization", x, across_channels=across, normalize_variance=variance, opset=8
        )
    by_channel = [floats(rng, 3, low=0.5) for _ in range(4)]
    by_element = [floats(rng, 3, 4, 5, low=0.5) for _ in range(4)]
    yield single("BatchNormalization", x, *by_element, spatial=0, opset=7)
    yield single("BatchNormalization", x, *by_channel, spatial=0, opset=7).like(
        single("BatchNormalization", x, *by_channel)
    )
    yield single("BatchNormalization", x, *by_channel, outputs=5, opset=9)
    yield single("BatchNormalization", x, *by_channel, outputs=3, training_mode=1, momentum=0.7)
    yield single("BatchNormalization", x, *by_channel, outputs=3).refused("only in training mode")
    yield single("BatchNormalization", x, *[each.astype(np.float64) for each in by_channel]).like(
        single("BatchNormalization", x, *by_channel)
    )
    scale = floats(rng, 5)
    yield single("LayerNormalization", x, scale, stash_type=11).like(single("LayerNormalization", x, scale))
    for dtype in [np.float16, np.float64]:
        yield single("LayerNormalization", x.astype(dtype), scale.astype(dtype), outputs=3)


def losses(rng: Rng) -> Iterator[Case]:
    for operator in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]:
        outputs = 2 if operator.startswith("Softmax") else 1
        for reduction in [None, "sum", "none"]:
            yield single(operator, floats(rng, 6, 4), integers(rng, 6, low=0, high=3), reduction=reduction)
            x, labels = floats(rng, 3, 4, 2, 5), integers(rng, 3, 2, 5, low=-1, high=3, dtype=np.int32)
            weights = floats(rng, 4, low=0.1)
            yield single(
                operator, x, labels, weights, reduction=reduction, ignore_index=-1, outputs=outputs
            ).by_reference()
        yield single(operator, floats(rng, 2, 3), np.array([0, 3])).refused("out of range")
        yield single(operator, floats(rng, 2, 3), np.array([0])).refused("do not fit")
    masked = np.array([[-np.inf, -1], [-np.inf, -2]], np.float32)
    yield single("NegativeLogLikelihoodLoss", masked, np.array([9, 1]), ignore_index=9).expecting(
        np.float32(2)
    )


def einsums(rng: Rng) -> Iterator[Case]:
    lengths = {"i": [3], "j": [2], "k": [4], "A": [5], "e": [0], "o": [1], "*": [2, 3]}
    equations = "ii ii->i iii->i iji->j ijij->ji *ii->*i i*i iij,jkk->ik ii,ii->i iA,AA ee->e oo->o ,->  ,i"
    for equation in equations.split():
        terms = equation.split("->")[0].split(",")
        operands = [floats(rng, *[dim for letter in term for dim in lengths[letter]]) for term in terms]
        text = equation.replace("*", "...")
        yield single("Einsum", *operands, equation=text).expecting(np.einsum(text, *operands))
    yield single("Einsum", floats(rng, 2, 3), equation="ii").refused("axes of 2 and 3")
    yield single("Einsum", floats(rng, 2), equation="i->ii").refused("repeats a letter")


def cases(rng: Rng) -> Iterator[Case]:
    for group in [reductions, normalizations, losses, einsums]:
        yield from group(rng)
