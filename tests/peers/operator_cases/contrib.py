"""The float operators of com.microsoft, but for attention."""

from itertools import product
from typing import Any

import numpy as np

from . import Case, Iterator, Operand, Rng, constant, floats, graph, integers, node, single


def contrib(name: str, *operands: Operand | None, **attributes: Any) -> Case:
    return single(f"com.microsoft.{name}", *operands, **attributes)


def embeddings(rng: Rng) -> Iterator[Case]:
    words, positions, segments = (constant(floats(rng, rows, 6)) for rows in (9, 7, 2))
    ids, kinds, mask, places = (integers(rng, 2, 4, low=0, high=top, dtype=np.int32) for top in (8, 1, 1, 6))
    affine = floats(rng, 2, 6)
    name, options = "EmbedLayerNormalization", {"outputs": 3, "epsilon": 1e-3}
    yield contrib(name, ids, kinds, words, positions, segments, *affine, mask, **options)
    yield contrib(name, ids, None, words, positions, None, *affine, **options)
    for stated in (places, places[:1]):
        yield contrib(name, ids, kinds, words, positions, segments, *affine, None, stated, **options)
    yield contrib(name, ids + 9, None, words, positions, None, *affine, **options).refused("out of range")


def normalizations(rng: Rng) -> Iterator[Case]:
    x, (scale, shift, bias) = floats(rng, 2, 3, 6), floats(rng, 3, 6)
    for skip in (floats(rng, 2, 3, 6), floats(rng, 1, 3, 6), floats(rng, 3, 6)):
        yield contrib("SkipLayerNormalization", x, skip, scale, shift, bias, outputs="y _ _ sum", epsilon=0.1)
        yield contrib("SkipSimplifiedLayerNormalization", x, skip, scale, bias, outputs="y _ _ sum")
    yield contrib("SkipLayerNormalization", x[0], x[1], scale, outputs=4)
    yield contrib("SkipSimplifiedLayerNormalization", x[0], x[1], scale, outputs=4, epsilon=0.1)
    halves = [each.astype(np.float16) for each in (x, skip, scale)]
    for name in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        yield contrib(name, *halves, outputs=4)
    yield contrib("SkipLayerNormalization", x, x, scale[:5]).refused("gamma")
    yield single("SimplifiedLayerNormalization", x, scale, opset=14, outputs=2)
    yield single("SimplifiedLayerNormalization", x, x[0], opset=14, axis=1, epsilon=0.1, stash_type=1)
    yield single("LayerNormalization", x, scale, shift, opset=11, outputs=3)
    for activation in ("silu", "sigmoid"):
        yield contrib("GatedRMSNorm", x, scale[:3], floats(rng, 2, 3, 6), activation=activation)

    # onnxruntime has the rest only on GPUs.
    image, skip = floats(rng, 2, 6, 3, 4), floats(rng, 2, 6)
    total = image + skip[:, :, None, None] + bias[:, None, None]
    y = single("GroupNormalization", total, scale, shift, num_groups=2).expected_outputs()[0]
    yield contrib("GroupNorm", total, scale, shift, groups=2, activation=0, channels_last=0).expecting(y)
    image, total, y = (np.moveaxis(each, 1, 3) for each in (image, total, y / (1 + np.exp(-y))))
    case = contrib("SkipGroupNorm", image, scale, shift, skip, bias, outputs=2, groups=2, activation=1)
    yield case.expecting(y, total)
    for is_inner, mask in enumerate((x[:1], x[:, :1])):
        case = contrib("BiasSoftmax", x, mask, axis=2, is_inner_broadcast=is_inner)
        yield case.like(single("Softmax", x + mask))


def activations(rng: Rng) -> Iterator[Case]:
    x, bias = 3 * floats(rng, 2, 3, 6), floats(rng, 6)
    yield from (contrib(name, x) for name in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (contrib(name, x, bias) for name in ("BiasGelu", "FastGelu"))
    yield contrib("QuickGelu", x, alpha=1.0)
    yield contrib("ScaledSiLU", x, alpha=0.5)
    yield contrib("ScaledSiLU", x, np.float32(2), alpha=0.5)
    yield contrib("GatedAdd", x, floats(rng, 2, 3, 6), floats(rng, 2, 3, 1))
    yield contrib("BiasAdd", x, bias, 2 * x).expecting(3 * x + bias)
    gelu = contrib("BiasGelu", x, bias).expected_outputs()[0]
    yield contrib("BiasSplitGelu", x, bias).expecting((x + bias)[..., :3] * gelu[..., 3:])

    alone = contrib("Gelu", x).named("with no default opset")
    del alone.model.opset_import[1]
    yield alone.like(contrib("Gelu", x))
    yield contrib("Gelu", x, opset=1).like(contrib("Gelu", x))


def products(rng: Rng) -> Iterator[Case]:
    x, weights, bias = floats(rng, 1, 4, 5, 6), floats(rng, 6, 2, 3, 3), floats(rng, 6)
    window: dict[str, Any] = {"group": 2, "pads": [1, 0, 1, 2], "strides": [1, 2]}
    listed = {"Relu": None, "Tanh": None, "LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
    for activation, parameters in listed.items():
        inputs = x, constant(weights), constant(bias), floats(rng, 1, 6, 5, 3)
        yield contrib("FusedConv", *inputs, activation=activation, activation_params=parameters, **window)
    yield contrib("FusedConv", x, weights, group=2, auto_pad="SAME_LOWER", activation="Sigmoid")
    yield contrib("FusedConv", x, weights, group=2, activation="Exp").refused("activation")
    y = single("Conv", x, weights, bias, **window).expected_outputs()[0]
    x, weights, y = (np.moveaxis(each, 1, 3) for each in (x, weights, y))
    yield contrib("NhwcConv", x, constant(weights), bias, **window).expecting(y)

    a, b = floats(rng, 4, 3), floats(rng, 6, 4)
    named = {"Relu": "", "Softsign": "", "Elu": "alpha", "ThresholdedRelu": "alpha", "Selu": "alpha gamma"}
    for activation, names in (named | {"ScaledTanh": "alpha beta", "HardSigmoid": "alpha beta"}).items():
        options = {f"activation_{name}": rng.uniform(0.1, 0.9) for name in names.split()}
        yield contrib("FusedGemm", a, b, bias, transA=1, transB=1, beta=0.5, activation=activation, **options)
    spelt = [node("MatMul", "a b", "p"), node("com.microsoft.FastGelu", "p c", "y")]
    yield contrib("GemmFastGelu", b, a, a[0]).like(graph("", spelt, {"a": b, "b": a, "c": a[0]}, "y"))

    for flags in product((0, 1), repeat=4):
        settings = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags, strict=True))
        yield contrib("FusedMatMul", *floats(rng, 2, 3, 3, 3, 3), alpha=0.5, **settings)
    for left, right in [(b[0], b), (b[0], b[1]), (floats(rng, 2, 4, 3), b)]:
        yield contrib("TransposeMatMul", left, constant(right), transA=1, transB=1)
    # onnxruntime drops the transpose here.
    yield contrib("FusedMatMul", a, b[0], transA=1).expecting(a.T @ b[0])
    for metric in ("sqeuclidean", "euclidean"):
        yield contrib("CDist", a, floats(rng, 5, 3), metric=metric)


def experts(rng: Rng) -> Iterator[Case]:
    x, logits, second = floats(rng, 2, 3, 4), floats(rng, 6, 5), constant(floats(rng, 5, 4, 7))
    for at, activation in enumerate(("relu", "gelu", "silu", "identity")):
        inputs = x, logits, constant(floats(rng, 5, 7, 4)), None, second
        yield contrib("MoE", *inputs, k=at + 1, activation_type=activation, normalize_routing_weights=at % 2)
    gated = x.reshape(6, 4), logits, floats(rng, 5, 14, 4), floats(rng, 5, 14), second, floats(rng, 5, 4)
    options = {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8, "swiglu_fusion": 1}
    yield contrib("MoE", *gated, k=2, activation_type="swiglu", normalize_routing_weights=1, **options)
    yield contrib("MoE", *inputs, k=6).refused("6")


def movement(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3, 7)
    yield contrib("GatherND", x, integers(rng, 4, 2, low=0, high=1, dtype=np.int32))
    yield contrib("Trilu", x, np.array(1), upper=0)
    yield contrib("ExpandDims", x, constant(-2, np.int32))
    yield contrib("Pad", x, constant([[0, 1, 2, 0, 0, -1]]), constant([0.5]), opset=9)
    yield contrib("Pad", x, constant([0, 1, 2, 0, 0, 1]), mode="reflect")
    yield contrib("Range", constant(2), constant(7))
    yield contrib("Range", constant([2.0]), constant([-1.0]), constant([-0.5]))
    yield contrib("UnfoldTensor", x, size=3, step=2)
    yield contrib("UnfoldTensor", x, size=2, dim=1)


def experimental(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3, 5, 6)
    for name in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        yield single(name, x, opset=8, alpha=0.5, beta=-2.0)
    yield single("Scale", x, opset=8, scale=3.0)
    yield single("ImageScaler", x, opset=8, scale=3.0, bias=[1.0, 2.0, 4.0])
    yield single("Crop", x, opset=8, border=[1, 0, 2, 3])
    yield single("Crop", x, opset=8, border=[1, 2, 0, 0], scale=[3, 2])
    yield single("Crop", x, opset=8, border=[1, 2, 0, 0], scale=[4, 2]).refused("does not fit")
    yield single("DynamicSlice", x, np.array([1, -4]), np.array([9, -1]), np.array([1, 3]), opset=9)


def cases(rng: Rng) -> Iterator[Case]:
    for group in (embeddings, normalizations, activations, products, experts, movement, experimental):
        yield from group(rng)
