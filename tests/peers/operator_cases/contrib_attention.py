"""The attention operators of com.microsoft."""

import math
from itertools import product
from typing import Any

import numpy as np
from onnx import TensorProto

from . import Array, Case, Iterator, Operand, Rng, constant, floats, graph, integers, node, single

ATTENTION = "com.microsoft.Attention"
MULTI_HEAD = "com.microsoft.MultiHeadAttention"
GROUP_QUERY = "com.microsoft.GroupQueryAttention"
LOWEST = float(np.finfo(np.float32).min)


def int32(*values: int) -> Array:
    return np.array(values, np.int32)


def flags(rng: Rng, *shape: int) -> Array:
    return integers(rng, *shape, low=0, high=1, dtype=np.int32)


def with_projection(rng: Rng) -> Iterator[Case]:
    x, weights, bias = floats(rng, 2, 4, 5), constant(floats(rng, 5, 36)), constant(floats(rng, 36))
    masks = [None, int32(3, 0), int32(4, 3, 1, 2), int32(2, 4, 0, 4, 8, 0, 4, 8), flags(rng, 2, 4)]
    for mask, causal in product([*masks, flags(rng, 2, 4, 4), flags(rng, 2, 1)], (0, 1)):
        options: dict[str, Any] = {
            "num_heads": 3,
            "unidirectional": causal,
            "mask_filter_value": LOWEST if causal else -3.0,
        }
        yield single(ATTENTION, x, weights, bias, mask, **options)
    yield single(
        ATTENTION, x, weights, bias, int32(3, 1), num_heads=2, qkv_hidden_sizes=[8, 8, 20], scale=0.2
    )
    yield single(ATTENTION, x, weights, bias, int32(3, 1), None, floats(rng, 1, 3, 4, 4), num_heads=3)
    for tokens, past_len in [(4, 0), (4, 3), (1, 3)]:
        inputs = x[:, :tokens], weights, bias, flags(rng, 2, tokens + past_len) | 1
        past = floats(rng, 2, 2, 3, past_len, 4)
        yield single(ATTENTION, *inputs, past, outputs=2, num_heads=3, unidirectional=1)
    yield single(ATTENTION, x, weights, bias, int32(1, 2, 3), num_heads=3).refused("does not fit")
    yield single(ATTENTION, x, weights, bias, num_heads=5).refused("5 heads")

    # onnxruntime has the rest only on GPUs.
    square, past = flags(rng, 2, 1, 9, 9), floats(rng, 2, 2, 3, 3, 4)
    square[..., 0] = 1
    yield single(ATTENTION, x, weights, bias, square, past, outputs=2, num_heads=3).like(
        single(ATTENTION, x, weights, bias, square[:, 0, 3:7, :7], past, outputs=2, num_heads=3)
    )
    angles = np.outer(np.arange(4), [1, 0.01]).astype(np.float32)
    nodes = [
        node("MatMul", "x w", "p"),
        node("Split", "p", "q k v", axis=2, num_outputs=3),
        *(node("com.microsoft.RotaryEmbedding", f"{name} first cos sin", f"r{name}") for name in "qk"),
        node(MULTI_HEAD, "rq rk v", "y", num_heads=3),
    ]
    tables = {"first": np.array([0]), "cos": np.cos(angles), "sin": np.sin(angles)}
    yield single(ATTENTION, x, weights, num_heads=3, do_rotary=1).like(
        graph("", nodes, {"x": x, "w": weights, **tables}, "y")
    )


def multi_head(rng: Rng) -> Iterator[Case]:
    q, k, v, bias = floats(rng, 2, 3, 8), floats(rng, 2, 5, 8), floats(rng, 2, 5, 6), floats(rng, 22)
    for mask in (None, int32(2, 5), flags(rng, 2, 5) | int32(1, 0, 0, 0, 0), flags(rng, 2, 3, 5)):
        yield single(MULTI_HEAD, q, k, v, bias, mask, num_heads=2, mask_filter_value=-2.0)
    yield single(MULTI_HEAD, q, k, v, None, None, floats(rng, 2, 1, 3, 5), num_heads=2, scale=0.1)
    yield single(MULTI_HEAD, q, k, v, num_heads=2, unidirectional=1)
    yield single(MULTI_HEAD, q[:, :1], k, v, num_heads=2, unidirectional=1)
    past, bias = floats(rng, 2, 2, 2, 4, 4), floats(rng, 24)
    yield single(MULTI_HEAD, q, *past, bias, num_heads=2)
    for tokens in (1, 3):
        inputs = (
            *floats(rng, 3, 2, tokens, 8),
            bias,
            int32(3, 5),
            floats(rng, 1, 2, tokens, tokens + 4),
            *past,
        )
        case = single(MULTI_HEAD, *inputs, outputs=4, num_heads=2, unidirectional=1)
        # onnxruntime cannot infer the type of the scores.
        case.model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
        yield case

    packed = floats(rng, 2, 3, 2, 3, 4)
    q, k, v = (packed[:, :, :, at].reshape(2, 3, 8) for at in range(3))
    apart = single(MULTI_HEAD, q, k, v, bias, num_heads=2)
    yield single(MULTI_HEAD, packed, None, None, bias, num_heads=2).like(apart)
    yield single(MULTI_HEAD, q, packed[:, :, :, 1:], None, bias, num_heads=2).like(apart)


def group_query_case(
    rng: Rng, tokens: int, past_len: int, totals: list[int], more: dict[int, Array], **options: Any
) -> Case:
    """`more` has inputs by their positions. What the cache does not hold is NaN."""
    batch = len(totals)
    past = floats(rng, 2, batch, 2, past_len, 16)
    for sequence, total in enumerate(totals):
        past[:, sequence, :, max(total - tokens, 0) :] = np.nan
    given = {0: floats(rng, batch, tokens, 128), 3: past[0], 4: past[1], 5: int32(*totals) - 1}
    given |= {6: np.array(max(totals), np.int32)} | more
    inputs = [given.get(at) for at in range(max(given) + 1)]
    return single(GROUP_QUERY, *inputs, **{"outputs": 3, "num_heads": 4, "kv_num_heads": 2, **options})


def group_query(rng: Rng) -> Iterator[Case]:
    # A prompt, a later chunk, and steps of ragged sequences: in a cache that grows, and in one with room.
    steps = [(5, 0, [5, 5]), (5, 9, [5]), (3, 4, [7]), (1, 6, [7, 3]), (1, 9, [2, 6])]
    for tokens, past_len, totals in steps:
        batch, keys = len(totals), max(totals)
        apart = {at: floats(rng, batch, tokens, width) for at, width in enumerate((64, 32, 32))}
        tables = {7: floats(rng, 12, 8), 8: floats(rng, 12, 8)}
        ids = {9: integers(rng, batch, tokens, low=0, high=6)}
        variants: list[tuple[dict[int, Array], dict[str, Any]]] = [
            (apart, {"scale": 0.4, "softcap": 1.5, "smooth_softmax": 1}),
            (tables, {"do_rotary": 1, "local_window_size": 2}),
            (apart | tables | ids, {"do_rotary": 1, "rotary_interleaved": 1}),
            ({10: floats(rng, 1, 4, tokens, keys), 11: floats(rng, 4)}, {}),
            ({}, {"causal": 0}),
        ]
        for more, options in variants:
            yield group_query_case(rng, tokens, past_len, totals, more, **options)
    halves = {0: floats(rng, 1, 1, 128), 3: floats(rng, 1, 2, 6, 16), 4: floats(rng, 1, 2, 6, 16), **tables}
    yield group_query_case(
        rng, 1, 6, [7], {at: x.astype(np.float16) for at, x in halves.items()}, do_rotary=1
    )
    for mode in (1, 2):
        bias = {10: floats(rng, 1, 1, 3, 7)}
        yield group_query_case(rng, 3, 4, [7], bias, outputs=4, qk_output=mode, local_window_size=3)
    shared = {0: floats(rng, 1, 2, 64), 1: floats(rng, 1, 0, 32), 2: floats(rng, 1, 0, 32)}
    yield group_query_case(
        rng, 2, 6, [6], shared | {3: floats(rng, 1, 2, 6, 16), 4: floats(rng, 1, 2, 6, 16)}
    )

    # Only the rows of real tokens are defined.
    yield first_rows(group_query_case(rng, 4, 0, [4, 2], tables, do_rotary=1), 2)
    past = {3: floats(rng, 2, 2, 12, 16), 4: floats(rng, 2, 2, 12, 16), 16: int32(2, 3)}
    yield first_rows(group_query_case(rng, 4, 12, [7, 4], tables | past, do_rotary=1), 2)

    for last in (-1, 7):
        yield group_query_case(rng, 1, 6, [7], {5: int32(last)}).refused("out of range")
    yield group_query_case(rng, 1, 3, [7], {}).refused("out of range")
    yield group_query_case(rng, 1, 6, [7], {}, k_quant_type="PER_TENSOR").refused("k_quant_type")


def sliding_cache(rng: Rng) -> Iterator[Case]:
    window = 3
    for capacity, tokens, totals in [
        (3, 1, [2, 9]),
        (5, 1, [5, 6, 8, 9]),
        (5, 2, [2]),
        (5, 7, [7]),
        (4, 6, [15]),
    ]:
        more = {at: floats(rng, len(totals), 2, capacity, 16) for at in (3, 4)}
        more |= {7: floats(rng, 16, 8), 8: floats(rng, 16, 8)}
        options = {"do_rotary": 1, "local_window_size": window, "sliding_window_cache": 1}
        case = group_query_case(rng, tokens, capacity, totals, more, **options)
        # Only the rows of the tokens that remain are defined.
        stride = capacity - window + 1
        resident = [total - stride * math.ceil(max(total - capacity, 0) / stride) for total in totals]
        is_defined = np.arange(capacity)[:, None] < np.reshape(resident, (-1, 1, 1, 1))
        operands: dict[str, Operand] = {**case.inputs, "defined": constant(is_defined), "zero": constant(0.0)}
        nodes = [node("Where", f"defined y{at} zero", f"kept{at}") for at in (1, 2)]
        yield graph(case.name, [*case.model.graph.node, *nodes], operands, "y0 kept1 kept2")
    yield group_query_case(rng, 1, 2, [2], {}, **options | {"do_rotary": 0}).refused("does not fit")


def first_rows(case: Case, count: int) -> Case:
    """The case with only the first tokens of its first output."""
    operands: dict[str, Operand] = {**case.inputs, "rows": constant(np.arange(count))}
    nodes = [*case.model.graph.node, node("Gather", "y0 rows", "first", axis=1)]
    return graph(case.name, nodes, operands, "first")


def rotary(rng: Rng) -> Iterator[Case]:
    name = "com.microsoft.RotaryEmbedding"
    x, tables = floats(rng, 2, 3, 5, 8), floats(rng, 2, 9, 4)
    for ids, interleaved in product((np.array([3]), integers(rng, 2, 5, low=0, high=8)), (0, 1)):
        yield single(name, x, ids, *tables, interleaved=interleaved, scale=2.0)
        yield single(name, x.reshape(2, 5, 24), ids, *tables, interleaved=interleaved)
    yield single(name, x.reshape(2, 5, 24), ids, *tables[..., :2], num_heads=3, rotary_embedding_dim=4)
    x, ids, tables = floats(rng, 2, 5, 48), integers(rng, 3, 2, 5, low=0, high=8), floats(rng, 2, 9, 8)
    for layout in (0, 1):
        options: dict[str, Any] = {"mrope_section": [5, 2, 1], "mrope_layout": layout, "scale": 1.5}
        yield single("com.microsoft.MRotaryEmbedding", x, ids, *tables, num_heads=3, **options)


def recurrent(rng: Rng) -> Iterator[Case]:
    decay, beta = floats(rng, 1, 40, 2, high=0), floats(rng, 1, 40, 2, low=0)
    inputs = *floats(rng, 3, 1, 40, 8) / 2, floats(rng, 1, 2, 4, 4), decay, beta
    yield single("com.microsoft.LinearAttention", *inputs, outputs=2, q_num_heads=2, kv_num_heads=2)
    # Heads of the query and the key may serve several of the value.
    for key_heads in (2, 4):
        inputs = (
            *(floats(rng, 1, 5, 3 * heads) for heads in (2, key_heads, 4)),
            None,
            *floats(rng, 2, 1, 5, 4),
        )
        yield single("com.microsoft.LinearAttention", *inputs, outputs=2, q_num_heads=2, kv_num_heads=4)
    gates = decay, floats(rng, 2), floats(rng, 2), beta
    yield single("com.microsoft.LinearAttentionGate", *gates, outputs=2)
    name, weights = "com.microsoft.CausalConvWithState", (floats(rng, 6, 1, 3), floats(rng, 6))
    yield single(name, floats(rng, 2, 6, 5), *weights, floats(rng, 2, 6, 4), outputs=2, dilation=2)
    x, past = floats(rng, 2, 5, 2, 3), floats(rng, 2, 2, 2, 3)
    yield single(name, x, *weights, past, outputs=2, channels_last=1, activation="silu")


def cases(rng: Rng) -> Iterator[Case]:
    for group in (with_projection, multi_head, group_query, sliding_cache, rotary, recurrent):
        yield from group(rng)
