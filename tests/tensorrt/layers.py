"""What TensorRT's layers compute, as the comments in NvInfer.h state it.

A layer's fields are named after its getters. An enumeration arrives as its number, and the lists
here are in the header's order. The header does not say what a maximum, a minimum or TopK does with
NaN, or how TopK orders equal elements, so those layers here do what would be wrong for ONNX.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Layer = SimpleNamespace

TYPES = {0: "f4", 1: "f2", 2: "i1", 3: "i4", 4: "?", 5: "u1", 7: ml_dtypes.bfloat16, 8: "i8"}
STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT = range(5)

# The function for each LayerType.
MEANINGS: dict[str, Callable[..., Any]] = {}


def meaning(function: Callable[..., Any]) -> Callable[..., Any]:
    MEANINGS[function.__name__.upper()] = function
    return function


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(8) if mask >> axis & 1)


def erf(x: Array) -> Array:
    return np.array([math.erf(element) for element in x.ravel().tolist()]).reshape(x.shape)


def normalised_exp(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@meaning
def constant(layer: Layer) -> Array:
    return layer.Weights.reshape(layer.Dimensions)


@meaning
def identity(_: Layer, x: Array) -> Array:
    return x


@meaning
def cast(layer: Layer, x: Array) -> Array:
    return x.astype(TYPES[layer.ToType])


def along_axis(layer: Layer, x: Array, scale: Array) -> Array:
    return scale if scale.ndim == 0 else scale.reshape(-1, *[1] * (x.ndim - 1 - layer.Axis))


@meaning
def quantize(layer: Layer, x: Array, scale: Array) -> Array:
    return np.clip(np.rint(x / along_axis(layer, x, scale)), -128, 127)


@meaning
def dequantize(layer: Layer, x: Array, scale: Array) -> Array:
    return x * along_axis(layer, x, scale)


@meaning
def fill(layer: Layer, sizes: Array | None, start: Array, delta: Array) -> Array:
    assert layer.Operation == 0, "only kLINSPACE is repeatable"
    return start + np.tensordot(delta, np.indices(layer.Dimensions if sizes is None else sizes), 1)


@meaning
def unary(layer: Layer, x: Array) -> Array:
    functions = [
        *(np.exp, np.log, np.sqrt, np.reciprocal, np.abs, np.negative, np.sin, np.cos, np.tan),
        *(np.sinh, np.cosh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh),
        *(np.ceil, np.floor, erf, np.logical_not, np.sign, np.rint, np.isinf, np.isnan),
    ]
    return functions[layer.Operation](x)


@meaning
def elementwise(layer: Layer, a: Array, b: Array) -> Array:
    functions = [
        *(np.add, np.multiply, np.fmax, np.fmin, np.subtract, divide, np.power),
        *(np.floor_divide, np.logical_and, np.logical_or, np.logical_xor),
        *(np.equal, np.greater, np.less),
    ]
    return functions[layer.Operation](a, b)


@meaning
def select(_: Layer, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@meaning
def activation(layer: Layer, x: Array) -> Array:
    alpha, beta = layer.Alpha, layer.Beta
    formulas = {
        0: lambda: np.maximum(x, 0),
        1: lambda: 1 / (1 + np.exp(-x)),
        2: lambda: np.tanh(x),
        3: lambda: np.where(x >= 0, x, alpha * x),
        4: lambda: np.where(x >= 0, x, alpha * np.expm1(x)),
        7: lambda: alpha * np.log1p(np.exp(beta * x)),
        8: lambda: np.maximum(alpha, np.minimum(beta, x)),
        9: lambda: np.maximum(0, np.minimum(1, alpha * x + beta)),
        12: lambda: 0.5 * x * (1 + erf(math.sqrt(0.5) * x)),
        13: lambda: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (0.044715 * x**3 + x))),
    }
    return formulas[layer.ActivationType]()


@meaning
def parametric_relu(_: Layer, x: Array, slope: Array) -> Array:
    return np.where(x >= 0, x, slope * x)


@meaning
def shape(_: Layer, x: Array) -> Array:
    return np.array(x.shape)


@meaning
def shuffle(layer: Layer, x: Array, sizes: Array | None = None) -> Array:
    x = x.transpose(layer.FirstTranspose[: x.ndim])
    sizes = layer.ReshapeDimensions if sizes is None else sizes
    x = x if sizes is None else x.reshape(sizes)
    return x.transpose(layer.SecondTranspose[: x.ndim])


@meaning
def concatenation(layer: Layer, *parts: Array) -> Array:
    return np.concatenate(parts, layer.Axis)


def take(x: Array, axis: int, places: Array, mode: int, filler: Any = 0) -> Array:
    """The elements at some places along an axis, where a SampleMode says what lies outside."""
    size = x.shape[axis]
    inside = (places >= 0) & (places < size)
    assert mode != STRICT_BOUNDS or inside.all(), f"{places} leaves an axis of {size}"
    if mode == WRAP:
        places = places % size
    elif mode == REFLECT:
        places = size - 1 - abs(places % max(2 * size - 2, 1) - (size - 1))
    taken = x.take(places, axis, mode="clip")
    inside = inside.reshape([-1] + [1] * (x.ndim - axis - 1))
    return np.where(inside, taken, filler) if mode == FILL else taken


@meaning
def slice(layer: Layer, x: Array, *others: Array | None) -> Array:
    starts, sizes, steps, filler = (*others, None, None, None, None)[:4]
    assert steps is None, "the steps are computed"
    starts, sizes = (
        layer.Start if starts is None else starts,
        layer.Size if sizes is None else sizes,
    )
    for axis, (start, size, step) in enumerate(zip(starts, sizes, layer.Stride, strict=True)):
        x = take(
            x, axis, start + step * np.arange(size), layer.Mode, 0 if filler is None else filler
        )
    return x


def element_places(indices: Array, axis: int) -> tuple[Array, ...]:
    places = list(np.indices(indices.shape))
    places[axis] = indices
    return tuple(places)


def tuple_places(indices: Array, batch_axes: int) -> tuple[Array, ...]:
    return (*np.indices(indices.shape[:-1])[:batch_axes], *np.moveaxis(indices, -1, 0))


@meaning
def gather(layer: Layer, x: Array, indices: Array) -> Array:
    assert indices.min() >= 0, "a negative index has no documented meaning"
    if layer.Mode == 2:
        return x[tuple_places(indices, layer.NbElementWiseDims)]
    assert layer.NbElementWiseDims == 0
    axis = layer.GatherAxis
    return x[element_places(indices, axis)] if layer.Mode == 1 else x.take(indices, axis)


@meaning
def scatter(layer: Layer, x: Array, indices: Array, updates: Array) -> Array:
    assert indices.min() >= 0, "a negative index has no documented meaning"
    y = x.copy()
    y[tuple_places(indices, 0) if layer.Mode == 1 else element_places(indices, layer.Axis)] = (
        updates
    )
    return y


@meaning
def reduce(layer: Layer, x: Array) -> Array:
    function = [np.sum, np.prod, np.fmax.reduce, np.fmin.reduce, np.mean][layer.Operation]
    return function(x, axes_of(layer.ReduceAxes), keepdims=bool(layer.KeepDimensions))


@meaning
def cumulative(layer: Layer, x: Array, axis: Array) -> Array:
    assert layer.Operation == 0
    order = -1 if layer.Reverse else 1
    sums = np.cumsum(np.moveaxis(x, int(axis), 0)[::order], 0)
    if layer.Exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::order], 0, int(axis))


@meaning
def topk(layer: Layer, x: Array) -> tuple[Array, Array]:
    (axis,) = axes_of(layer.ReduceAxes)
    descending = -x if x.dtype.kind == "f" else ~x
    backwards = np.flip(x if layer.Operation == 1 else descending, axis)
    order = x.shape[axis] - 1 - np.argsort(backwards, axis, kind="stable")
    indices = order.take(range(layer.K), axis)
    return np.take_along_axis(x, indices, axis), indices


@meaning
def softmax(layer: Layer, x: Array) -> Array:
    (axis,) = axes_of(layer.Axes)
    return normalised_exp(x, axis)


@meaning
def normalization(layer: Layer, x: Array, scale: Array, bias: Array) -> Array:
    assert scale.shape == bias.shape and scale.ndim == x.ndim
    axes, grouped = axes_of(layer.Axes), x
    if layer.NbGroups != 1:
        assert axes == tuple(range(2, x.ndim))
        axes, grouped = (2,), x.reshape(len(x), layer.NbGroups, -1)
        if not layer.IsV2:
            assert scale.shape[1] == layer.NbGroups
            scale, bias = (it.repeat(x.shape[1] // layer.NbGroups, 1) for it in (scale, bias))
    centred = grouped - grouped.mean(axes, keepdims=True)
    deviation = np.sqrt((centred**2).mean(axes, keepdims=True) + layer.Epsilon)
    return (centred / deviation).reshape(x.shape) * scale + bias


@meaning
def matrix_multiply(layer: Layer, a: Array, b: Array) -> Array:
    return [a, a.mT][layer.Operation0] @ [b, b.mT][layer.Operation1]


@meaning
def attention_output(layer: Layer) -> Array:
    assert (layer.NormalizationOperation, layer.CausalKind) == (1, 0)
    scores = layer.Query @ layer.Key.mT
    if layer.Mask is not None:
        assert layer.Mask.dtype.kind == "f" and layer.Mask.shape[2:] == scores.shape[2:]
        scores = scores + layer.Mask
    return normalised_exp(scores, -1) @ layer.Value
