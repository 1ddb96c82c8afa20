"""Random operators: a seed's first draw, and the distributions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from . import Array, Case, Iterator, Rng, constant, floats, graph, node, single
from .functions import parsed

SAMPLES = 20_000
# A sample from the right distribution is further from it than this once in a million.
DISTANCE = 2.7 / math.sqrt(SAMPLES)


def follows(cumulative: Callable[[float], float]) -> Callable[[Array], bool]:
    """Kolmogorov and Smirnov's test."""
    return lambda y: all(abs(cumulative(x) - at / y.size) < DISTANCE for at, x in enumerate(np.sort(y)))


def has_frequencies(probabilities: list[float]) -> Callable[[Array], bool]:
    return lambda y: np.allclose(np.bincount(y.ravel().astype(int)) / y.size, probabilities, 0, DISTANCE)


def seeded(rng: Rng) -> Iterator[Case]:
    # onnxruntime has no kernels for the next opset.
    draw = partial(single, opset=21)
    for seed in [0.0, 7.9, 3e9]:
        for dtype in [TensorProto.FLOAT, TensorProto.DOUBLE]:
            yield draw("RandomNormal", shape=[3, 667], seed=seed, dtype=dtype, mean=1.5, scale=0.3)
            yield draw("RandomUniform", shape=[5, 7], seed=seed, dtype=dtype, low=-0.3, high=2.1)
        yield draw("Multinomial", floats(rng, 3, 7, high=4), sample_size=50, seed=seed)
    for operator in ["RandomNormalLike", "RandomUniformLike"]:
        yield draw(operator, floats(rng, 50_001), seed=1.0)
        yield draw(operator, constant([[1, 2, 3]]), seed=2.0, dtype=TensorProto.FLOAT)
        yield draw(operator, floats(rng, 2, 0), seed=1.0)
        yield draw(operator, np.array([1])).refused("floats are needed")
    for ratio in (constant(0.2), np.array(0.9, np.float32)):
        yield single("Dropout", floats(rng, 4, 50), ratio, constant(True), seed=3, outputs=2).by_reference()
    x = floats(rng, 9)
    yield single("Dropout", x, constant(0.5), np.array(False)).expecting(x)
    yield single("Dropout", x, constant(1.0), constant(True)).refused("the ratio is 1")


def distributions(rng: Rng) -> Iterator[Case]:
    normal = single("RandomNormal", shape=[SAMPLES], mean=2.0, scale=3.0)
    yield normal.satisfying(follows(lambda x: (1 + math.erf((x - 2) / 3 / math.sqrt(2))) / 2))
    yield single("RandomUniform", shape=[SAMPLES], low=-1.0, high=3.0).satisfying(
        follows(lambda x: (x + 1) / 4)
    )
    yield single("RandomUniform", shape=[2], dtype=TensorProto.FLOAT16).satisfying(
        lambda y: y.dtype == np.float16
    )
    yield single("Bernoulli", np.full(SAMPLES, 0.2, np.float32)).satisfying(has_frequencies([0.8, 0.2]))
    certain = np.array([0.0, 1.0] * 50)
    yield single("Bernoulli", certain, dtype=TensorProto.BOOL).expecting(certain == 1)
    logits = np.array([[-np.inf, 100 + math.log(3), -np.inf, 100, -np.inf]], np.float32)
    yield single("Multinomial", logits, sample_size=SAMPLES).satisfying(has_frequencies([0, 0.75, 0, 0.25]))
    dropped = single("Dropout", np.full(SAMPLES, 0.75, np.float32), constant(0.25), constant(True))
    yield dropped.satisfying(lambda y: has_frequencies([0.25, 0.75])(y.round()))
    twins = [node("RandomNormalLike", "x", "a"), node("RandomNormalLike", "x", "b")]
    yield graph("equal nodes draw apart", twins, {"x": constant(floats(rng, SAMPLES))}, "a b").satisfying(
        lambda a, b: abs(np.corrcoef(a, b)[0, 1]) < 2 * DISTANCE
    )


def iterations() -> Case:
    nodes = "going = Identity (go) draw = RandomUniform <shape = [4], seed = 1.0> ()"
    body = f"step (int64 i, bool go) => (bool going, float[4] draw) {{ {nodes} }}"
    loop = parsed("each iteration draws afresh", f'y = Loop <body = {body}> (n, "")', "y", n=np.array(5))
    return loop.satisfying(lambda y: len(np.unique(y)) == 20)


def cases(rng: Rng) -> Iterator[Case]:
    yield from seeded(rng)
    yield from distributions(rng)
    yield iterations()
