"""ONNX Runtime's operators for attention, with their masks, caches and rotary tables."""

import numpy as np
from builder import Builder, Recipe
from values import F16, F32, I8, I32, I64, U8, DType, Value

ROTARY_ROWS = 128


def length(g: Builder) -> int:
    return g.one_of(1, 1, 2, 3, 5, 8, 17, 35)


def key_mask(g: Builder, batch: int, queries: int, keys: int) -> Value | None:
    """A mask in one of its forms. Each sample's first key stays, so that no query sees nothing."""
    ends = g.arrays.integers(1, keys + 1, batch)
    flags = g.arrays.integers(0, 2, [batch, queries, keys])
    flags[..., 0] = 1
    bounds = np.concatenate([ends, np.zeros_like(ends)])
    forms = [None, None, ends, bounds, flags[:, 0], flags[:, 0], flags]
    form = g.rng.choice(forms)
    return None if form is None else g.given(form, I32)


def score_bias(g: Builder, dtype: DType, shape: list[int]) -> Value | None:
    shape = [g.one_of(1, shape[0]), g.one_of(1, shape[1]), *shape[2:]]
    return g.like(dtype, shape) if g.chance(0.3) else None


def with_projection(g: Builder) -> Value:
    batch, queries, heads, size, past = (
        g.between(1, 2),
        length(g),
        g.between(1, 3),
        g.size(),
        g.one_of(0, 0, length(g)),
    )
    widths = [heads * size, heads * size, heads * (size if past or g.chance() else g.size())]
    x = g.like(F32, [batch, queries, g.size()])
    weights, bias = g.weight(F32, [x.shape[2], sum(widths)], 0.3), g.weight(F32, [sum(widths)])
    mask = key_mask(g, batch, queries, past + queries)
    cache = g.like(F32, [2, batch, heads, past, size]) if past else None
    terms = None if past else score_bias(g, F32, [batch, heads, queries, queries])
    return g.contribs(
        "Attention",
        [True, past > 0],
        x,
        weights,
        bias,
        mask,
        cache,
        terms,
        num_heads=heads,
        qkv_hidden_sizes=widths if widths[0] != widths[2] else g.maybe(widths),
        unidirectional=g.maybe(1),
        scale=g.maybe(0.3),
        mask_filter_value=g.maybe(-2.0),
    )[0]


def quantized(g: Builder) -> Value:
    batch, queries, heads, size, past = (
        g.between(1, 2),
        length(g),
        g.between(1, 3),
        g.size(),
        g.one_of(0, 0, length(g)),
    )
    x, dtype, width = g.like(U8, [batch, queries, g.size()]), g.one_of(I8, U8), 3 * heads * size
    weights, each = g.constant(g.data(dtype, [x.shape[2], width])), g.one_of([], [width])
    return g.contribs(
        "QAttention",
        [True, past > 0],
        x,
        weights,
        g.weight(F32, [width]),
        g.given(0.2, F32),
        g.constant(g.arrays.uniform(0.05, 0.1, each), F32),
        key_mask(g, batch, queries, past + queries),
        g.maybe(g.given(3, U8)),
        g.maybe(g.constant(g.arrays.integers(0, 4, each), dtype)),
        g.like(F32, [2, batch, heads, past, size]) if past else None,
        num_heads=heads,
        unidirectional=g.maybe(1),
    )[0]


def multi_head(g: Builder) -> Value:
    batch, queries, heads, size, past = (
        g.between(1, 2),
        length(g),
        g.between(1, 3),
        g.size(),
        g.one_of(0, 0, length(g)),
    )
    is_causal = g.maybe(1)
    keys = queries if is_causal or g.chance() else length(g)
    is_split = not past and g.chance(0.2)
    shape = [batch, heads, keys, size] if is_split else [batch, keys, heads * size]
    caches = [g.like(F32, [batch, heads, past, size]) for _ in range(2 * (past > 0))]
    has_present = past > 0 or (not is_split and g.chance(0.3))
    return g.contribs(
        "MultiHeadAttention",
        [True, has_present, has_present],
        g.like(F32, [batch, queries, heads * size]),
        g.like(F32, shape),
        g.like(F32, shape),
        g.maybe(g.weight(F32, [3 * heads * size])),
        key_mask(g, batch, queries, past + keys),
        score_bias(g, F32, [batch, heads, queries, past + keys]),
        *caches,
        num_heads=heads,
        unidirectional=is_causal,
        scale=g.maybe(0.3),
        mask_filter_value=g.one_of(-2.0, -100.0),
    )[0]


def rotary_tables(g: Builder, dtype: DType, pairs: int) -> list[Value]:
    angles = g.arrays.uniform(0, 6, [ROTARY_ROWS, pairs])
    return [g.constant(np.cos(angles), dtype), g.constant(np.sin(angles), dtype)]


def grouped(g: Builder) -> Value:
    dtype, queries, past = g.one_of(F32, F32, F32, F16), length(g), g.one_of(0, length(g), 70)
    batch = 1 if past and queries > 1 else g.between(1, 3)
    groups, size, total = g.between(1, 2), g.one_of(8, 16, 16, 32, 48), past + queries
    heads = groups * g.between(1, 3)
    widths = [heads * size, groups * size, groups * size]
    operands: list[Value | None] = [g.like(dtype, [batch, queries, width]) for width in widths]
    if g.chance():
        operands = [g.like(dtype, [batch, queries, sum(widths)]), None, None]
    # What a cache holds after a sample's end is left open, and zeros make it comparable.
    ends = (
        g.arrays.integers(1, total + 1, batch)
        if batch > 1 and queries == 1
        else np.full(batch, total)
    )
    is_held = np.arange(past)[:, None] < (ends - queries)[:, None, None, None]
    for _ in range(2):
        cache = g.data(dtype, [batch, groups, past, size]) * is_held
        operands.append(g.input(cache) if past else None)
    operands += [g.given(ends - 1, I32), g.ints(g.one_of(total, [total]), I32)]
    turns = size >= 16 and g.chance()
    operands += rotary_tables(g, dtype, g.one_of(8, size // 2)) if turns else [None, None]
    positions = g.given(g.arrays.integers(0, 60, [batch, queries]), I64)
    operands.append(positions if turns and g.chance(0.3) else None)
    operands.append(score_bias(g, dtype, [batch, heads, queries, total]))
    operands.append(g.weight(dtype, [heads]) if g.chance(0.2) else None)
    return g.contribs(
        "GroupQueryAttention",
        [True] * 3,
        *operands,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=int(turns),
        rotary_interleaved=g.maybe(1),
        local_window_size=g.maybe(g.one_of(1, 2, 7, 40)),
        softcap=g.maybe(2.0),
        scale=g.maybe(0.2),
        smooth_softmax=1 if g.chance(0.2) else None,
    )[0]


def windowed(g: Builder) -> Value:
    """Caches that hold only a window. Their last rows are left open, so the first are compared."""
    batch, window, size = g.between(1, 3), g.one_of(1, 3, 20), g.one_of(16, 32)
    shape = [batch, 2, window + g.one_of(0, 1, 6), size]
    queries = g.one_of(1, 2, 14) if batch == 1 else 1
    ends = g.arrays.integers(0, 40, batch) + queries
    y, *caches = g.contribs(
        "GroupQueryAttention",
        [True] * 3,
        g.like(F32, [batch, queries, 8 * size]),
        None,
        None,
        *(g.input(g.data(F32, shape)) for _ in range(2)),
        g.given(ends - 1, I32),
        g.ints(int(ends.max()), I32),
        *rotary_tables(g, F32, size // 2),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        local_window_size=window,
        sliding_window_cache=1,
    )
    g.withdraw(*caches)
    for cache in caches:
        g.op("Gather", cache, g.constant(np.array(0)), axis=2)
    return y


def rotary(g: Builder) -> Value:
    dtype, batch, steps, heads, pairs = (
        g.one_of(F32, F32, F16),
        g.between(1, 3),
        length(g),
        g.between(1, 3),
        g.size(),
    )
    size = 2 * pairs + g.one_of(0, 0, 4)
    x = g.like(dtype, g.one_of([batch, heads, steps, size], [batch, steps, heads * size]))
    attributes = {"interleaved": g.maybe(1)}
    if size != 2 * pairs or g.chance():
        attributes |= {"num_heads": heads, "rotary_embedding_dim": 2 * pairs}
    tables = rotary_tables(g, dtype, pairs)
    if pairs < 3 or g.chance(0.7):
        positions = g.given(g.arrays.integers(0, 60, g.one_of([1], [batch, steps])), I64)
        return g.contrib("RotaryEmbedding", x, positions, *tables, **attributes)
    positions = g.given(g.arrays.integers(0, 60, [3, batch, steps]), I64)
    sections = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    attributes |= {"mrope_layout": g.maybe(1)}
    return g.contrib(
        "MRotaryEmbedding",
        x,
        positions,
        *tables,
        mrope_section=sections,
        scale=g.maybe(0.5),
        **attributes,
    )


def linear(g: Builder) -> Value:
    batch, steps, groups, size = g.between(1, 2), g.between(1, 6), g.between(1, 2), g.between(1, 5)
    heads, rule = groups * g.between(1, 2), g.one_of("linear", "gated", "delta", "gated_delta")
    q, k, v = (g.weight(F32, [batch, steps, n * size], 0.5) for n in (heads, groups, groups))
    past = g.maybe(g.like(F32, [batch, groups, size, size]))
    decay = g.given(-g.arrays.random([batch, steps, groups * g.one_of(1, size)]), F32)
    rate = g.given(g.arrays.random([batch, steps, g.one_of(1, groups)]), F32)
    operands = [
        q,
        k,
        v,
        past,
        decay if "gated" in rule else None,
        rate if "delta" in rule else None,
    ]
    return g.contribs(
        "LinearAttention",
        [True, True],
        *operands,
        q_num_heads=heads,
        kv_num_heads=groups,
        update_rule=rule,
        scale=g.maybe(0.5),
    )[0]


RECIPES: list[Recipe] = [
    with_projection,
    quantized,
    multi_head,
    grouped,
    grouped,
    grouped,
    windowed,
    rotary,
    linear,
]
