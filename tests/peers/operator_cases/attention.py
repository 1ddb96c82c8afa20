"""ONNX's operators for transformers."""

from itertools import product

import numpy as np

from . import Array, Case, Iterator, Rng, constant, floats, integers, single

LOWEST = np.finfo(np.float32).min


def attention(rng: Rng) -> Iterator[Case]:
    for batch, heads, key_heads, queries, keys in [(2, 6, 2, 5, 7), (1, 4, 1, 1, 9), (1, 2, 2, 40, 35)]:
        q, k = floats(rng, batch, heads, queries, 8), floats(rng, batch, key_heads, keys, 8)
        v = floats(rng, batch, key_heads, keys, 3)
        yield single("Attention", q, k, v, opset=23, is_causal=1, scale=0.7, softcap=0.5)
        flat = [x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in (q, k, v)]
        yield single("Attention", *flat, opset=23, q_num_heads=heads, kv_num_heads=key_heads)

    q, k, v = floats(rng, 2, 4, 3, 8), floats(rng, 2, 2, 5, 8), floats(rng, 2, 2, 5, 6)
    # Some queries see no key.
    seen = rng.random((2, 1, 3, 5)) < 0.6
    seen[0, 0, 1] = seen[1, 0, :, 0] = False
    biases = [np.where(seen, floats(rng, 5), low).astype(np.float32) for low in (-np.inf, LOWEST)]
    masks: list[Array] = [seen, seen[0, 0], *biases, floats(rng, 4, 3, 5)]
    for mask, is_causal in product(masks, (0, 1)):
        yield single("Attention", q, k, v, mask, opset=23, is_causal=is_causal)
    yield single("Attention", q, k, v, constant(seen), opset=23)
    for lengths, is_causal in product(([5, 4], [0, 2]), (0, 1)):
        yield single("Attention", q, k, v, None, None, None, np.array(lengths), opset=24, is_causal=is_causal)
    yield single("Attention", q, k, v, floats(rng, 3, 4), opset=24).by_reference()

    yield single("Attention", *(x.astype(np.float16) for x in (q, k, v)), seen, opset=23, is_causal=1)
    yield single(
        "Attention", *(x.astype(np.float64) for x in (q, k, v)), opset=23, is_causal=1
    ).by_reference()

    for past, mode in [(0, 0), (4, 0), (4, 1), (4, 2), (4, 3)]:
        cache = floats(rng, 2, 2, past, 8), floats(rng, 2, 2, past, 6)
        inputs = q, k, v, floats(rng, 3, past + 5), *cache
        yield single("Attention", *inputs, opset=23, outputs=4, softcap=2.0, qk_matmul_output_mode=mode)
    yield single("Attention", q, k, v, None, *cache, opset=23, outputs=3, is_causal=1)

    yield single("Attention", q[:, :3], k, v, opset=23).refused("cannot share")
    yield single("Attention", q, k[:1], v, opset=23).refused("the key is")
    yield single("Attention", q, k, v, floats(rng, 3, 1, 1, 3, 5), opset=23).refused("broadcast")
    yield single("Attention", q, k, v, None, cache[0], opset=23).refused("together")


def rotary(rng: Rng) -> Iterator[Case]:
    x, ids = floats(rng, 2, 3, 5, 8), integers(rng, 2, 5, low=0, high=8)
    for interleaved, turned in product((0, 1), (0, 4)):
        options = {"interleaved": interleaved, "rotary_embedding_dim": turned}
        cos, sin = floats(rng, 2, 9, (turned or 8) // 2)
        yield single("RotaryEmbedding", x, constant(cos), constant(sin), ids, opset=23, **options)
        flat = x.reshape(2, 5, 24)
        yield single("RotaryEmbedding", flat, cos[ids], sin[ids], opset=23, num_heads=3, **options)
    yield single("RotaryEmbedding", x, cos, sin, ids, opset=23).refused("2 angles")
    yield single("RotaryEmbedding", x, cos, sin, ids + 9, opset=23, **options).refused("out of range")


def caches(rng: Rng) -> Iterator[Case]:
    cache, update = floats(rng, 2, 3, 5, 4), floats(rng, 2, 3, 2, 4)
    yield single("TensorScatter", cache, update, opset=24)
    yield single("TensorScatter", cache, update, np.array([3, 1]), opset=24)
    yield single("TensorScatter", cache, update, np.array([4, 12]), opset=24, mode="circular")
    yield single(
        "TensorScatter", integers(rng, 2, 5), integers(rng, 2, 1), np.array([4, 0]), opset=24, axis=1
    )
    yield single("TensorScatter", cache, update, np.array([4, 0]), opset=24).refused("out of range")
    yield single("TensorScatter", update, cache, opset=24).refused("the update is")

    weights, bias, state = constant(floats(rng, 6, 1, 4)), floats(rng, 6), floats(rng, 2, 6, 3)
    for tokens in (1, 9):
        x = floats(rng, 2, 6, tokens)
        yield single("CausalConvWithState", x, weights, opset=27, outputs=2).by_reference()
        inputs = x, weights, bias, state
        yield single("CausalConvWithState", *inputs, opset=27, outputs=2, activation="silu").by_reference()


def linear(rng: Rng) -> Iterator[Case]:
    def case(
        tokens: int, decay: Array | None, beta: Array | None, rule: str, key: Array | None = None
    ) -> Case:
        key = floats(rng, 2, tokens, 8) / 2 if key is None else key
        inputs = floats(rng, 2, tokens, 16), key, floats(rng, 2, tokens, 6), floats(rng, 2, 2, 4, 3)
        options = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
        return single("LinearAttention", *inputs, decay, beta, opset=27, outputs=2, **options).by_reference()

    for tokens in (1, 75):
        beta = floats(rng, 2, tokens, 2, low=0)
        yield case(tokens, None, None, "linear")
        yield case(tokens, None, beta[..., :1], "delta")
        for width in (2, 8):
            decay = floats(rng, 2, tokens, width, high=0) / 4
            yield case(tokens, decay, None, "gated")
            # The state is wiped in the middle of a chunk.
            yield case(tokens, np.where(decay < -0.24, -np.inf, decay), beta, "gated_delta")
    # Equal keys make the triangular system as dense as it can be.
    yield case(75, None, np.ones_like(beta), "delta", np.full((2, 75, 8), 0.5, np.float32))
    yield case(75, None, beta, "gated").refused("take a decay")


def cases(rng: Rng) -> Iterator[Case]:
    for group in (attention, rotary, caches, linear):
        yield from group(rng)
