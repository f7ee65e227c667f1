"""Sums that a fast kernel can get wrong while the tensor as a whole looks right.

Their operands are inputs and constants, so `bounds` can hold each element of the result to the
magnitudes of its own terms.
"""

import numpy as np
from builder import Builder, Recipe
from oracle import Array
from values import F32, I64, Value


def uneven_image(g: Builder, shape: list[int]) -> Array:
    """Pixels whose sizes differ greatly from place to place, or from channel to channel."""
    image = g.arrays.normal(size=shape)
    places = g.arrays.random([shape[0], g.one_of(1, shape[1]), *shape[2:]])
    match g.between(0, 4):
        case 0:  # A raster's marker for missing data
            return np.where(places < 0.02, g.one_of(-9999, 1e9, -1e30), image)
        case 1:  # What a Relu or a mask leaves
            return np.where(places < g.one_of(0.003, 0.05, 0.5), abs(image), 0)
        case 2:
            return image * 10 ** (12 * places - 6)
        case 3:
            return image * 10 ** g.arrays.uniform(-6, 6, [shape[1], 1, 1])
    return image


def uneven_weights(g: Builder, shape: list[int]) -> Array:
    weights = g.arrays.normal(size=shape)
    match g.between(0, 3):
        case 0:
            return np.where(g.arrays.random(shape) < g.one_of(0.01, 0.3), weights, 0)
        case 1:
            sizes = [g.one_of(1, size) for size in shape]
            return weights * 10 ** g.arrays.uniform(-4, 4, sizes)
    return weights


def wide_conv(g: Builder) -> Value:
    """A 3x3 convolution with enough channels and pixels for Winograd's method."""
    shape = [g.between(1, 2), g.between(16, 24), *g.several(2, 10, 15)]
    filters = [g.between(16, 20), shape[1], 3, 3]
    image, weights = uneven_image(g, shape), uneven_weights(g, filters)
    if g.chance(0.2):
        image, weights = g.arrays.integers(0, 256, shape), g.arrays.integers(-4, 5, filters)
    x, w = g.input(image.astype(F32)), g.given(weights, F32)
    bias = g.constant(g.data(F32, filters[:1])) if g.chance(0.3) else None
    return g.bounded("Conv", x, w, bias, pads=g.one_of([1] * 4, g.several(4, 0, 3)))


def long_sum(g: Builder) -> Value:
    """A sum of terms of one sign and nearly one size, whose roundings do not cancel."""
    shape = [1, g.between(1, 2), *g.several(2, 200, 500)]
    terms = g.one_of(0.1, 1 / 3, 1000.1) + g.one_of(0, 0, 1e-3) * g.arrays.normal(size=shape)
    x = g.input(terms.astype(F32))
    op, axes = g.one_of("GlobalAveragePool", "ReduceMean", "ReduceSum"), g.one_of([2, 3], [0, 2, 3])
    if op == "GlobalAveragePool":
        return g.bounded(op, x)
    if g.opset >= (13 if op == "ReduceSum" else 18):
        return g.bounded(op, x, g.constant(axes, I64))
    return g.bounded(op, x, axes=axes)


RECIPES: list[Recipe] = [*[wide_conv] * 6, *[long_sum] * 2]
