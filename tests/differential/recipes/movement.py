"""Operators that move elements, and those that compute shapes."""

import math

import numpy as np
from builder import Builder, Recipe, require
from onnx import numpy_helper
from values import ANY, F32, I32, I64, Value

INT64_MAX = 2**63 - 1
WITH_AXES = (1, 2, 3, 4, 5)


def reshape(g: Builder) -> Value:
    x = g.pick()
    shape, rest = [], x.array.size
    for _ in range(g.between(0, 3)):
        shape.append(g.one_of(*(n for n in range(1, 33) if rest % n == 0 and (rest or n < 4))))
        rest //= shape[-1]
    shape += [rest] if rest != 1 or g.chance() else []
    g.rng.shuffle(shape)
    if 0 in shape:
        return g.op("Reshape", x, g.ints(shape), allowzero=1)
    shape = [0 if x.shape[i : i + 1] == [n] and g.chance() else n for i, n in enumerate(shape)]
    if shape and g.chance():
        shape[g.rng.randrange(len(shape))] = -1
    return g.op("Reshape", x, g.ints(shape))


def computed_reshape(g: Builder) -> Value:
    """Shape arithmetic, as exporters write it for free dimensions."""
    x = g.pick(ranks=(2, 3, 4), empty=False)
    size = g.op("Gather", g.op("Shape", x), g.constant(g.axis(x.rank), I64))
    parts = [g.with_ints("Unsqueeze", size, "axes", [0], 13), g.constant([-1], I64)]
    return g.op("Reshape", x, g.op("Concat", *g.rng.sample(parts, 2), axis=0))


def measure(g: Builder) -> Value:
    x = g.pick()
    start, end = (g.maybe(g.between(-6, 6), since=15) for _ in range(2))
    return g.op("Size", x) if g.chance(0.3) else g.op("Shape", x, start=start, end=end)


def filled(g: Builder) -> Value:
    value = g.maybe(numpy_helper.from_array(g.data(g.one_of(*ANY), [1])))
    return g.op("ConstantOfShape", g.op("Shape", g.pick()), value=value)


def arange(g: Builder) -> Value:
    dtype = g.one_of(I64, I32, F32)
    bounds = [g.between(-5, 5), g.between(-5, 9), g.one_of(1, 2, -1, -3)]
    return g.op("Range", *(g.ints(bound, dtype) for bound in bounds))


def transpose(g: Builder) -> Value:
    x = g.pick()
    perm = g.rng.sample(range(x.rank), x.rank)
    return g.op("Transpose", x, perm=perm if perm and g.chance(0.9) else None)


def squeeze(g: Builder) -> Value:
    x = g.pick()
    if g.chance(0.2):
        return g.op("Flatten", x, axis=g.axis(x.rank) if g.chance(0.8) else x.rank)
    if 1 in x.shape and g.chance(0.7):
        axes = [g.spelling(i, x.rank) for i, n in enumerate(x.shape) if n == 1 and g.chance()]
        return g.with_ints("Squeeze", x, "axes", axes or None, 13)
    rank = x.rank + g.between(1, 2)
    axes = [g.spelling(axis, rank) for axis in g.rng.sample(range(rank), rank - x.rank)]
    return g.with_ints("Unsqueeze", x, "axes", axes, 13)


def concat(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES)
    axis, parts = g.axis(x.rank), [x]
    for _ in range(g.between(0, 3)):
        shape = x.shape
        shape[axis] = g.one_of(shape[axis], shape[axis], 0, 1, 3)
        parts.append(g.like(x.dtype, shape))
    return g.op("Concat", *g.rng.sample(parts, len(parts)), axis=axis)


def split(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES)
    axis, count = g.axis(x.rank), g.between(1, 3)
    size = x.shape[axis]
    if g.chance(0.3):
        require(size % count == 0 or g.opset >= 18)
        parts = g.ops("Split", count, x, axis=axis, num_outputs=count if g.opset >= 18 else None)
    else:
        sizes = np.diff([0, *sorted(g.several(count - 1, 0, size)), size]).tolist()
        if g.opset >= 13:
            parts = g.ops("Split", count, x, g.ints(sizes), axis=axis)
        else:
            parts = g.ops("Split", count, x, axis=axis, split=sizes)
    return g.rng.choice(parts)


def strided_slice(g: Builder) -> Value:
    x = g.pick(ranks=WITH_AXES)
    axes = g.axes(x.rank)[:2]
    steps = [g.one_of(1, 1, 1, 2, 3, -1, -1, -2) if g.opset >= 10 else 1 for _ in axes]

    def bound(axis: int, far: int) -> int:
        return far if g.chance(0.4) else g.between(-x.shape[axis] - 2, x.shape[axis] + 2)

    starts = [bound(a, 0 if step > 0 else INT64_MAX) for a, step in zip(axes, steps, strict=True)]
    ends = [
        bound(a, INT64_MAX if step > 0 else -INT64_MAX) for a, step in zip(axes, steps, strict=True)
    ]
    if g.opset < 10:
        return g.op("Slice", x, starts=starts, ends=ends, axes=axes)
    is_leading, is_dense = axes == list(range(len(axes))), set(steps) == {1}
    optional = [None if is_leading else g.ints(axes), None if is_dense else g.ints(steps)]
    return g.op("Slice", x, g.ints(starts), g.ints(ends), *optional)


def expand(g: Builder) -> Value:
    x = g.pick()
    if g.chance(0.3):
        return g.op("Tile", x, g.ints([g.one_of(1, 1, 1, 2, 3, 0) for _ in x.shape]))
    shape = [g.one_of(1, 2, 3) if n == 1 else g.one_of(1, n) for n in [1, *x.shape]]
    return g.op("Expand", x, g.ints(shape[g.between(0, len(shape)) :]))


def pad_by(g: Builder, x: Value, pads: list[int], mode: str | None, fill: int | None) -> Value:
    if g.opset < 11:
        return g.op("Pad", x, pads=pads, mode=mode, value=None if fill is None else float(fill))
    value = None if fill is None else g.given(fill, x.dtype)
    return g.op("Pad", x, g.ints(pads), value, mode=mode)


def pad(g: Builder) -> Value:
    mode = g.one_of(None, "constant", "edge", "reflect", "wrap" if g.opset >= 19 else None)
    is_constant = mode in (None, "constant")
    x = g.pick(ranks=WITH_AXES, empty=is_constant)
    # The specification does not say what a reflection or wrap of a cropped axis is.
    least = -1 if is_constant or mode == "edge" else 0
    pads = [
        g.one_of(0, g.between(least * (n > 2), 2 if is_constant else min(n - 1, 2)))
        for n in x.shape * 2
    ]
    if g.maybe(True, since=18):
        axes = g.axes(x.rank)
        chosen = [pads[side + axis % x.rank] for side in (0, x.rank) for axis in axes]
        return g.op("Pad", x, g.ints(chosen), None, g.ints(axes), mode=mode)
    return pad_by(g, x, pads, mode, g.maybe(g.one_of(0, 1)) if is_constant else None)


def blocks(g: Builder) -> Value:
    x = g.pick(ranks=[4], empty=False)
    if x.shape[1] % 4 == 0:
        return g.op("DepthToSpace", x, blocksize=2, mode=g.maybe("CRD", since=11))
    return g.op("SpaceToDepth", x, blocksize=math.gcd(*x.shape[2:]))


def triangle(g: Builder) -> Value:
    x = g.pick(ranks=(2, 3, 4))
    if x.rank == 2 and g.chance(0.3):
        return g.op("EyeLike", x, k=g.maybe(g.between(-3, 3)))
    return g.op(
        "Trilu", x, g.given(g.between(-4, 4), I64) if g.chance() else None, upper=g.maybe(0)
    )


RECIPES: list[Recipe] = [
    *[reshape, transpose, strided_slice] * 4,
    *[squeeze, concat, split, expand, pad] * 2,
    *[computed_reshape, measure, filled, arange, blocks, triangle],
]
