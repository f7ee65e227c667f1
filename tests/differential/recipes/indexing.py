"""Operators that take indices or give them, and resampling."""

import numpy as np
from builder import Builder, Recipe, require
from oracle import Array
from values import BOOL, F32, FLOATS, I32, I64, NUMBERS, Value

WITH_AXES = (1, 2, 3, 4)


def some_from_the_end(g: Builder, indices: Array, size: int | Array) -> Array:
    return np.array(indices - size * (g.arrays.random(indices.shape) < 0.3) * (g.opset >= 11))


def gather(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES, empty=False)
    axis = g.axis(x.rank)
    indices = g.arrays.integers(0, x.shape[axis], g.one_of([], [], [1], [3], [2, 2], [0]))
    return g.op(
        "Gather",
        x,
        g.given(some_from_the_end(g, indices, x.shape[axis]), g.one_of(I32, I64)),
        axis=axis,
    )


def reduction(g: Builder, x: Value) -> str | None:
    choices = ("add", "mul", "max", "min") if g.opset >= 18 else ("add", "mul")
    return None if x.dtype == BOOL else g.maybe(g.one_of(*choices), since=16)


def by_elements(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES, empty=False)
    axis, shape = g.axis(x.rank), [g.between(1, size) for size in x.shape]
    is_gather, how = g.chance(), reduction(g, x)
    if is_gather or how:
        indices = g.arrays.integers(0, x.shape[axis], shape)
    else:  # A repeated index has no defined result.
        indices = g.arrays.random(x.shape).argsort(axis)[tuple(map(slice, shape))]
    operand = g.given(some_from_the_end(g, indices, x.shape[axis]), g.one_of(I32, I64))
    if is_gather:
        return g.op("GatherElements", x, operand, axis=axis)
    op = "ScatterElements" if g.opset >= 11 else "Scatter"
    return g.op(op, x, operand, g.like(x.dtype, shape), axis=axis, reduction=how)


def gather_nd(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES, empty=False)
    batch = g.between(0, x.rank - 1) if g.opset >= 12 else 0
    sizes = np.array(x.shape[batch : g.between(batch + 1, x.rank)])
    indices = g.arrays.integers(0, sizes, [*x.shape[:batch], *g.one_of([], [3]), len(sizes)])
    return g.op(
        "GatherND", x, g.given(some_from_the_end(g, indices, sizes), I64), batch_dims=batch or None
    )


def scatter_nd(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES, empty=False)
    depth, how = g.between(1, x.rank), reduction(g, x)
    indices = g.arrays.integers(0, x.shape[:depth], [3, depth])
    indices = indices if how else np.unique(indices, axis=0)
    updates = g.like(x.dtype, [len(indices), *x.shape[depth:]])
    return g.op("ScatterND", x, g.given(indices, I64), updates, reduction=how)


def top_k(g: Builder) -> Value:
    x = g.pick(NUMBERS, WITH_AXES, empty=False)
    axis = g.axis(x.rank)
    k = g.between(0 if g.chance(0.1) else 1, x.shape[axis])
    if g.opset < 10:
        return g.ops("TopK", 2, x, k=k, axis=axis)[0]
    return g.rng.choice(g.ops("TopK", 2, x, g.ints([k]), axis=axis, largest=g.maybe(0, since=11)))


def data_dependent(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES)
    axis = g.maybe(g.axis(x.rank))
    match g.between(0, 2):
        case 0:
            return g.op("NonZero", x)
        case 1:
            size = x.array.size if axis is None else x.shape[axis]
            return g.op("Compress", x, g.like(BOOL, [g.between(0, size)]), axis=axis)
    require(x.is_exact and x.array.size)
    return g.rng.choice(g.ops("Unique", g.between(1, 4), x, axis=axis, sorted=g.maybe(0)))


def one_hot(g: Builder) -> Value:
    x = g.pick([I64, I32], (1, 2))
    require(g.opset >= 11 or (x.array >= 0).all())
    values = g.given([g.between(0, 1), 5], g.one_of(F32, I64))
    return g.op("OneHot", x, g.ints(g.between(1, 5)), values, axis=g.maybe(g.axis(x.rank + 1)))


def reverse_sequence(g: Builder) -> Value:
    x, time = g.pick(ranks=(2, 3), empty=False), g.between(0, 1)
    lengths = g.given(g.several(x.shape[1 - time], 1, x.shape[time]), I64)
    return g.op("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def resize(g: Builder) -> Value:
    x, mode = g.pick([F32], [4], empty=False), g.one_of("nearest", "linear", "cubic")
    if g.opset < 11:
        require(mode != "cubic" and g.opset >= 9)
        scales = g.ints([1, 1, *g.several(2, 1, 3)], F32)
        return g.op("Resize" if g.opset == 10 else "Upsample", x, scales, mode=mode)
    unused = g.constant([], F32) if g.opset < 13 else None
    # Powers of two keep the coordinates exact, so that rounding cannot choose the neighbour.
    factors = [1, 1, *(g.one_of(1, 2, 4, 0.5 if n % 2 == 0 else 2) for n in x.shape[2:])]
    sizes = [int(n * factor) for n, factor in zip(x.shape, factors, strict=True)]
    transforms = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    if mode != "nearest":
        sizes[2:] = g.several(2, 2, 9)
        transforms.append("align_corners")
    operands = [g.ints(factors, F32)] if g.chance() else [unused, g.ints(sizes)]
    rounding = g.maybe(g.one_of("round_prefer_ceil", "floor", "ceil"))
    return g.op(
        "Resize",
        x,
        unused,
        *operands,
        mode=mode,
        coordinate_transformation_mode=g.maybe(g.one_of(*transforms)),
        nearest_mode=rounding if mode == "nearest" else None,
        exclude_outside=g.maybe(1) if mode == "cubic" else None,
    )


def grid_sample(g: Builder) -> Value:
    x = g.pick(FLOATS, [4], empty=False)
    grid = g.like(x.dtype, [x.shape[0], *g.several(2, 1, 4), 2])
    padding = g.one_of("zeros", "border", "reflection")
    return g.op("GridSample", x, grid, padding_mode=padding, align_corners=g.maybe(1))


RECIPES: list[Recipe] = [
    *[gather, by_elements, data_dependent, resize] * 2,
    *[gather_nd, scatter_nd, top_k, one_hot, reverse_sequence, grid_sample],
]
