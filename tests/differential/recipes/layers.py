"""Convolutions, pools, and recurrent and attention layers."""

import math
from typing import Any

from builder import Builder, Recipe, require
from values import BOOL, F32, FLOATS, I32, Value

from recipes.elementwise import either_order
from recipes.movement import pad_by
from recipes.reduction import epilogue


def image(g: Builder) -> Value:
    """An operand for a window, often with explicit padding before it."""
    x = g.pick(FLOATS, (3, 4, 4, 4, 4, 5), empty=False)
    if g.chance(0.75):
        return x
    pads = [g.between(0, 2) if i % x.rank > 1 or g.chance(0.05) else 0 for i in range(2 * x.rank)]
    mode = g.one_of(None, None, None, "edge")
    return pad_by(g, x, pads, mode, None if mode else g.maybe(g.one_of(0, 0, 1)))


def window(g: Builder, x: Value, dilated: bool) -> dict[str, Any]:
    sizes = x.shape[2:]
    kernel = [g.between(1, min(size, 3)) for size in sizes]
    attributes: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": g.maybe(g.several(len(sizes), 1, 3)),
    }
    if g.chance(0.2):
        return attributes | {"auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER", "VALID")}
    fits = [2 * k - 1 <= size for k, size in zip(kernel, sizes, strict=True)]
    dilations = [g.between(1, 1 + fit) for fit in fits] if dilated and g.chance(0.3) else None
    return attributes | {
        "dilations": dilations,
        "pads": g.maybe([g.between(0, k - 1) for k in kernel * 2]),
    }


def groups(g: Builder, x: Value) -> int:
    return g.one_of(1, 1, x.shape[1], *(n for n in (2, 3) if x.shape[1] % n == 0))


def conv(g: Builder) -> Value:
    x = image(g)
    group, attributes = groups(g, x), window(g, x, dilated=True)
    outputs = group * (g.size() if group == 1 else g.between(1, 2))
    shape = [outputs, x.shape[1] // group, *attributes["kernel_shape"]]
    weights = g.weight(x.dtype, shape, math.prod(shape[1:]) ** -0.5)
    attributes["kernel_shape"] = g.maybe(attributes["kernel_shape"])
    bias = g.weight(x.dtype, [outputs]) if g.chance() else None
    return after_conv(g, g.op("Conv", x, weights, bias, group=group, **attributes))


def conv_transpose(g: Builder) -> Value:
    x = image(g)
    group, attributes = groups(g, x), window(g, x, dilated=True)
    shape = [x.shape[1], g.between(1, 3), *attributes["kernel_shape"]]
    if attributes["strides"] and attributes.get("auto_pad", "").startswith("SAME"):
        # Where a stride passes the kernel, ONNX Runtime's output is shorter than the specified one.
        attributes["strides"] = list(map(min, attributes["strides"], shape[2:]))
    if attributes["strides"] and "auto_pad" not in attributes:
        attributes["output_padding"] = g.maybe([g.between(0, s - 1) for s in attributes["strides"]])
    bias = g.weight(x.dtype, [group * shape[1]]) if g.chance() else None
    return after_conv(
        g, g.op("ConvTranspose", x, g.weight(x.dtype, shape, 0.3), bias, group=group, **attributes)
    )


def after_conv(g: Builder, y: Value) -> Value:
    if g.chance(0.4):
        y = batch_norm(g, y)
    for op in ("Mul", "Add"):
        if g.chance(0.2):
            y = either_order(g, op, y, g.weight(y.dtype, [y.shape[1]] + [1] * (y.rank - 2)))
    return epilogue(g, y)


def batch_norm(g: Builder, x: Value | None = None) -> Value:
    x = x or g.pick(FLOATS, (2, 3, 4, 5), empty=False)
    scale, bias, mean = (g.weight(x.dtype, x.shape[1:2]) for _ in range(3))
    variance = g.constant(g.arrays.uniform(0.3, 2, x.shape[1]), x.dtype)
    return g.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=g.maybe(0.1))


def may_start_outside(window: dict[str, Any]) -> bool:
    kernel = window["kernel_shape"]
    ends = (window["pads"] or [0] * 2 * len(kernel))[len(kernel) :]
    axes = zip(kernel, window["strides"] or [], ends, strict=False)
    return any(stride + end > size for size, stride, end in axes)


def pool(g: Builder) -> Value:
    x, kind = image(g), g.one_of("Max", "Max", "Average", "Average", "Lp")
    if g.chance(0.2):
        return g.op(f"Global{kind}Pool", x)
    attributes = window(g, x, dilated=g.opset >= {"Max": 10, "Average": 19, "Lp": 18}[kind])
    # Before opset 22, shape inference counts windows that start past the input. Kernels do not.
    if "auto_pad" not in attributes and (g.opset >= 22 or not may_start_outside(attributes)):
        attributes["ceil_mode"] = g.maybe(1, since=18 if kind == "Lp" else 10)
    # ONNX's own test counts what a dilated window overhangs, and ONNX Runtime fails that test.
    if kind == "Average" and not (attributes.get("ceil_mode") and attributes.get("dilations")):
        attributes["count_include_pad"] = g.maybe(1)
    count = 2 if kind == "Max" and g.opset >= 8 and x.is_exact and g.chance(0.2) else 1
    return g.ops(f"{kind}Pool", count, x, **attributes)[0]


def recurrent(g: Builder) -> Value:
    x = g.pick([F32], [3], empty=False)
    (steps, batch, features), hidden = x.shape, g.between(1, 4)
    op, gates = g.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = g.one_of(None, "reverse", "bidirectional")
    sides = 2 if direction == "bidirectional" else 1

    def optional(*shape: int) -> Value | None:
        return g.weight(F32, [sides, *shape], 0.5) if g.chance() else None

    operands = [
        *(g.weight(F32, [sides, gates * hidden, n], 0.4) for n in (features, hidden)),
        optional(2 * gates * hidden),
        g.given(g.several(batch, 1, steps), I32) if g.chance(0.3) else None,
        optional(batch, hidden),
        *([optional(batch, hidden), optional(3 * hidden)] if op == "LSTM" else []),
    ]
    linear = g.maybe(1) if op == "GRU" else None
    count = g.between(1, 3 if op == "LSTM" else 2)
    return g.ops(
        op, count, x, *operands, hidden_size=hidden, direction=direction, linear_before_reset=linear
    )[0]


def attention(g: Builder) -> Value:
    require(g.opset >= 23)
    query = g.pick([F32], [4], empty=False)
    (batch, heads, queries, width), keys = query.shape, g.size()
    shared = g.one_of(1, heads)
    key, value = (g.like(F32, [batch, shared, keys, n]) for n in (width, g.size()))
    mask = g.like(F32, [queries, keys]) if g.chance() else None
    if g.chance(0.3):
        allowed = g.data(BOOL, [queries, keys])
        allowed[:, 0] = True
        mask = g.given(allowed)
    return g.op("Attention", query, key, value, mask, is_causal=g.maybe(1), scale=g.maybe(0.5))


RECIPES: list[Recipe] = [
    *[conv] * 8,
    *[pool] * 5,
    *[conv_transpose] * 2,
    batch_norm,
    recurrent,
    attention,
]
