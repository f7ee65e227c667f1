"""What TensorRT's resize and grid sample layers compute."""

import itertools

import numpy as np
from layers import CLAMP, FILL, REFLECT, Array, Layer, meaning, take

NEAREST, LINEAR, CUBIC = range(3)


def neighbours(places: Array, mode: int, a: float) -> list[tuple[Array, Array]]:
    """The indices around each place, with their linear or cubic weights."""
    found = []
    for offset in (0, 1) if mode == LINEAR else (-1, 0, 1, 2):
        index = np.floor(places) + offset
        d = abs(places - index)
        cubic = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
        found.append((index.astype(int), 1 - d if mode == LINEAR else cubic))
    return found


def origins(layer: Layer, old: int, new: int) -> Array:
    """Where each element of a resized axis lies in the input."""
    i = np.arange(new)
    if new == 1 and layer.SelectorForSinglePixel == 1:
        return np.zeros(1)
    formulas = [i * (old - 1) / (new - 1), i * old / new, (i + 0.5) * old / new - 0.5]
    return formulas[layer.CoordinateTransformation]


@meaning
def resize(layer: Layer, x: Array, sizes: Array | None = None) -> Array:
    sizes = layer.OutputDimensions if sizes is None else sizes
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        if old == new:
            continue
        places = origins(layer, old, new)
        if layer.ResizeMode == NEAREST:
            roundings = [
                np.floor(places + 0.5),
                np.ceil(places - 0.5),
                np.floor(places),
                np.ceil(places),
            ]
            x = take(x, axis, roundings[layer.NearestRounding].astype(int), CLAMP)
            continue
        total = weights = np.zeros(())
        for index, weight in neighbours(places, layer.ResizeMode, layer.CubicCoeff):
            weight = weight * ((index >= 0) & (index < old)) if layer.ExcludeOutside else weight
            weight = weight.reshape([-1] + [1] * (x.ndim - axis - 1))
            total, weights = total + weight * take(x, axis, index, CLAMP), weights + weight
        x = total / weights
    return x


def grid_taps(layer: Layer, points: Array, size: int) -> list[tuple[Array, Array]]:
    """The indices and weights along one axis for points that run from -1 to 1."""
    low, length = (0, size - 1) if layer.AlignCorners else (-0.5, size)

    def bounded(places: Array) -> Array:
        if layer.SampleMode == REFLECT and length:
            places = low + length - abs((places - low) % (2 * length) - length)
        return places if layer.SampleMode == FILL else places.clip(0, size - 1)

    places = low + (points + 1) / 2 * length
    if layer.InterpolationMode == NEAREST:
        found = [(np.rint(bounded(places)), np.ones_like(places))]
    else:
        found = neighbours(places, layer.InterpolationMode, -0.75)
    found = [(bounded(index).astype(int), weight) for index, weight in found]
    return [(i.clip(0, size - 1), weight * ((i >= 0) & (i < size))) for i, weight in found]


@meaning
def grid_sample(layer: Layer, x: Array, grid: Array) -> Array:
    rows, columns = (
        grid_taps(layer, grid[..., 1], x.shape[2]),
        grid_taps(layer, grid[..., 0], x.shape[3]),
    )
    samples = np.arange(len(x))[:, None, None]
    terms = (
        x[samples, :, row, column] * (down * across)[..., None]
        for (row, down), (column, across) in itertools.product(rows, columns)
    )
    return np.moveaxis(sum(terms), -1, 1)
