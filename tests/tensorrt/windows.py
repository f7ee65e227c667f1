"""What TensorRT's convolution, deconvolution and pooling layers compute."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from layers import Array, Layer, meaning


def padded(layer: Layer, x: Array, filler: float) -> Array:
    assert layer.PaddingMode == 0, "the padding is not kEXPLICIT_ROUND_DOWN"
    pads = [(0, 0), (0, 0), *zip(layer.PrePadding, layer.PostPadding, strict=True)]
    return np.pad(x, pads, constant_values=filler)


def spans(size: Sequence[int], dilations: Sequence[int]) -> Array:
    return 1 + np.multiply(dilations, np.subtract(size, 1))


def taps(
    layer: Layer, shape: Sequence[int], size: Sequence[int], dilations: Sequence[int]
) -> Iterator[tuple[Any, Any]]:
    """For each tap of a window: its index, and the elements of `shape` that it passes over."""
    room = np.subtract(shape[2:], spans(size, dilations)) + 1
    for tap in np.ndindex(*size):
        starts = np.multiply(tap, dilations)
        yield (..., *tap), (..., *map(slice, starts, starts + room, layer.StrideNd))


def grouped_product(matrices: Array, x: Array) -> Array:
    """Multiplies each group of channels of `x` by its matrix."""
    y = np.ascontiguousarray(matrices) @ x.reshape(len(x), len(matrices), matrices.shape[2], -1)
    return y.reshape(len(x), -1, *x.shape[2:])


def biased(layer: Layer, y: Array, bias: Array | None) -> Array:
    bias = layer.BiasWeights if bias is None else bias
    return y if bias is None else y + bias.reshape([-1] + [1] * (y.ndim - 2))


@meaning
def convolution(
    layer: Layer, x: Array, kernel: Array | None = None, bias: Array | None = None
) -> Array:
    groups, size = layer.NbGroups, layer.KernelSizeNd
    kernel = layer.KernelWeights if kernel is None else kernel
    kernel = kernel.reshape(groups, layer.NbOutputMaps // groups, x.shape[1] // groups, *size)
    x = padded(layer, x, 0)
    passes = taps(layer, x.shape, size, layer.DilationNd)
    return biased(layer, sum(grouped_product(kernel[tap], x[under]) for tap, under in passes), bias)


@meaning
def deconvolution(
    layer: Layer, x: Array, kernel: Array | None = None, bias: Array | None = None
) -> Array:
    assert layer.PaddingMode == 0 and min(layer.PrePadding + layer.PostPadding) >= 0
    groups, size = layer.NbGroups, layer.KernelSizeNd
    kernel = layer.KernelWeights if kernel is None else kernel
    kernel = kernel.reshape(groups, x.shape[1] // groups, layer.NbOutputMaps // groups, *size)
    whole = np.subtract(x.shape[2:], 1) * layer.StrideNd + spans(size, layer.DilationNd)
    y = np.zeros([len(x), layer.NbOutputMaps, *whole], x.dtype)
    for tap, under in taps(layer, y.shape, size, layer.DilationNd):
        y[under] += grouped_product(kernel[tap].mT, x)
    return biased(layer, y[..., *map(slice, layer.PrePadding, whole - layer.PostPadding)], bias)


@meaning
def pooling(layer: Layer, x: Array) -> Array:
    size = layer.WindowSizeNd

    def stacked(array: Array, filler: float) -> Array:
        array = padded(layer, array, filler)
        return np.stack(
            [array[under] for _, under in taps(layer, array.shape, size, [1] * len(size))]
        )

    if layer.PoolingType == 0:
        return stacked(x, -math.inf).max(0)
    assert layer.PoolingType == 1
    counts = stacked(np.ones_like(x), 0 if layer.AverageCountExcludesPadding else 1).sum(0)
    return stacked(x, 0).sum(0) / counts
