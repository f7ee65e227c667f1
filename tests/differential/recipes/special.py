"""Operators of particular kinds of model: quantised, signal, detection and language."""

import numpy as np
from builder import Builder, Recipe, require
from values import F32, I8, I32, I64, U8, Value

from recipes.layers import groups, window


def integer_conv(g: Builder) -> Value:
    x, dtype = g.pick([U8], (3, 4), empty=False), g.one_of(U8, I8)
    group, attributes = groups(g, x), window(g, x, dilated=True)
    shape = [group * g.between(1, 2), x.shape[1] // group, *attributes["kernel_shape"]]
    w, x_zero, w_zero = (g.constant(g.data(*t)) for t in ((dtype, shape), (U8, []), (dtype, [])))
    if g.chance():
        return g.op(
            "ConvInteger", x, w, g.maybe(x_zero), g.maybe(w_zero), group=group, **attributes
        )
    # An odd divisor keeps every product well away from a tie in rounding.
    one, three, middle = g.constant(1, F32), g.constant(3, F32), g.constant(128, U8)
    bias = g.maybe(g.constant(g.data(I32, shape[:1])))
    operands = [x, one, x_zero, w, one, w_zero, three, middle, bias]
    return g.op("QLinearConv", *operands, group=group, **attributes)


def fourier(g: Builder) -> Value:
    x = g.pick([F32], (2, 3), empty=False)
    x = g.with_ints("Unsqueeze", x, "axes", [x.rank], 13)
    axis, length = g.between(1, x.rank - 2), g.maybe(g.ints(g.between(2, 9)))
    if x.rank == 3 and g.chance():
        frame = g.between(1, x.shape[1])
        taper = g.maybe(g.weight(F32, [frame]))
        return g.op("STFT", x, g.ints(g.between(1, 3)), taper, g.ints(frame), onesided=g.maybe(0))
    attributes = g.one_of({}, {"onesided": 1})
    if g.opset >= 20:
        return g.op("DFT", x, length, g.ints(axis), **attributes)
    return g.op("DFT", x, length, axis=axis, **attributes)


def boxes(g: Builder, count: int, size: float) -> Value:
    starts = g.arrays.uniform(0, size / 2, [count, 2])
    return g.given(np.hstack([starts, starts + g.arrays.uniform(0.1, size / 2, [count, 2])]), F32)


def suppression(g: Builder) -> Value:
    count = g.size()
    candidates = g.with_ints("Unsqueeze", boxes(g, count, 4), "axes", [0], 13)
    scores = g.given(g.arrays.random([1, g.between(1, 3), count]), F32)
    limits = [g.maybe(g.given([limit], F32)) for limit in (0.2, 0.4)]
    most = g.given([g.between(0, 5)], I64)
    return g.op("NonMaxSuppression", candidates, scores, most, *limits, center_point_box=g.maybe(1))


def roi_align(g: Builder) -> Value:
    x, count = g.pick([F32], [4], empty=False), g.between(1, 3)
    images = g.given(g.several(count, 0, x.shape[0] - 1), I64)
    height, width, ratio = g.several(3, 1, 3)
    regions = boxes(g, count, min(x.shape[2:]))
    return g.op(
        "RoiAlign",
        x,
        regions,
        images,
        output_height=height,
        output_width=width,
        sampling_ratio=g.maybe(ratio),
    )


def unpool(g: Builder) -> Value:
    x = g.pick([F32], (3, 4), empty=False)
    require(x.is_exact and g.opset >= 9)
    attributes = dict.fromkeys(("kernel_shape", "strides"), [2] * (x.rank - 2))
    require(all(size % 2 == 0 for size in x.shape[2:]))
    return g.op("MaxUnpool", *g.ops("MaxPool", 2, x, **attributes), **attributes)


def crop_or_pad(g: Builder) -> Value:
    x = g.pick(ranks=(1, 2, 3), empty=False)
    axes = g.axes(x.rank)
    return g.op("CenterCropPad", x, g.ints(g.several(len(axes), 1, 8)), axes=axes)


def rescale(g: Builder) -> Value:
    """Resize by factors that do not give a whole number of elements."""
    require(g.opset >= 18)
    x = g.pick([F32], (2, 4), empty=False)
    require(min(x.shape[-2:]) > 3)
    factors = [g.one_of(0.55, 0.8, 1.0, 1.3, 2.7) for _ in range(2)]
    transform = g.maybe(
        g.one_of("asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"), since=19
    )
    return g.op(
        "Resize",
        x,
        None,
        g.ints(factors, F32),
        axes=[x.rank - 2, x.rank - 1],
        mode=g.one_of("linear", "cubic"),
        antialias=g.maybe(1),
        coordinate_transformation_mode=transform,
    )


def rotary_embedding(g: Builder) -> Value:
    x = g.pick([F32], [4], empty=False)
    batch, _, steps, width = x.shape
    require(width % 2 == 0)
    half = g.between(1, width // 2)
    positions = g.maybe(g.given(g.arrays.integers(0, 20, [batch, steps]), I64))
    cos, sin = (g.weight(F32, [20, half] if positions else [batch, steps, half]) for _ in range(2))
    return g.op(
        "RotaryEmbedding",
        x,
        cos,
        sin,
        positions,
        interleaved=g.maybe(1),
        rotary_embedding_dim=2 * half,
    )


def loss(g: Builder) -> Value:
    x = g.pick([F32], (2, 3, 4), empty=False)
    labels = g.given(g.arrays.integers(0, x.shape[1], x.shape[:1] + x.shape[2:]), I64)
    weights = g.maybe(g.constant(g.arrays.uniform(0.5, 2, x.shape[1]), F32))
    op = g.one_of("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    return g.op(
        op, x, labels, weights, reduction=g.one_of("none", "sum", "mean"), ignore_index=g.maybe(0)
    )


RECIPES: list[Recipe] = [
    integer_conv,
    fourier,
    suppression,
    roi_align,
    unpool,
    crop_or_pad,
    rescale,
    rotary_embedding,
    loss,
]
