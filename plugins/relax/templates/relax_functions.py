"""The operators that Relax has no exact call for. A program gets only those that it uses."""

from collections.abc import Callable

import numpy as np
from tvm import relax, te, tirx
from tvm.relax import op
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T


def require(condition: bool, text: str) -> None:
    if not condition:
        raise ValueError(f"the inputs' sizes do not meet `{text}`")


def emit_kernel(kernel: Callable[..., te.Tensor], *operands: relax.Expr) -> relax.Var:
    """Calls a tensor expression."""
    builder = relax.BlockBuilder.current()
    return builder.emit_te(kernel, *map(builder.emit, operands))


def with_shape(x: relax.Expr, shape: list[tirx.Expr | int]) -> relax.Expr:
    """States a shape, because TVM may not see that two of its own expressions for a size are equal.

    `match_cast` would make TVM replace a symbol by an expression in itself, without end."""
    x = relax.BlockBuilder.current().emit(x)
    return x if list(map(str, x.ty.shape)) == list(map(str, shape)) else op.reshape(x, shape)


def size_vector(sizes: list[tirx.Expr | int]) -> relax.Var:
    """A vector of int64 that holds sizes."""

    def kernel(*numbers: tirx.Expr) -> te.Tensor:
        def element(index: tirx.Var) -> tirx.Expr:
            return sum(tirx.Select(index == at, it, it * 0) for at, it in enumerate(numbers))

        return te.compute([len(numbers)], element)

    numbers = [tirx.const(it, "int64") if isinstance(it, int) else it for it in sizes]
    return relax.BlockBuilder.current().emit_te(kernel, *numbers)


def last_index(x: relax.Expr, axis: int) -> relax.Expr:
    return op.reshape(size_vector([relax.BlockBuilder.current().emit(x).ty.shape[axis] - 1]), [])


def elementwise(function: Callable[..., tirx.Expr], *operands: relax.Expr) -> relax.Var:
    """Applies a function of numbers to operands that broadcast."""

    def is_one(size: tirx.Expr) -> bool:
        return isinstance(size, tirx.IntImm) and int(size) == 1

    def element(tensor: te.Tensor, index: tuple[tirx.Var, ...]) -> tirx.Expr:
        own = zip(index[len(index) - tensor.ndim :], tensor.shape, strict=True)
        return tensor(*[0 if is_one(size) else place for place, size in own])

    def kernel(*tensors: te.Tensor) -> te.Tensor:
        rank = max(tensor.ndim for tensor in tensors)
        along = [[x.shape[axis] for x in tensors if x.ndim >= -axis] for axis in range(-rank, 0)]
        shape = [min(sizes, key=is_one) for sizes in along]
        return te.compute(shape, lambda *index: function(*[element(x, index) for x in tensors]))

    return emit_kernel(kernel, *operands)


def libm(name: str, *operands: relax.Expr) -> relax.Var:
    """Applies a function of the C library, where TVM has none or only an approximation."""

    def call(*numbers: tirx.Expr) -> tirx.Expr:
        dtype = numbers[0].ty.dtype
        if dtype == "float64":
            return tirx.call_pure_extern(dtype, name, *numbers)
        widened = [number.astype("float32") for number in numbers]
        return tirx.call_pure_extern("float32", f"{name}f", *widened).astype(dtype)

    return elementwise(call, *operands)


def larger(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """Unlike TVM's maximum, this is NaN if either number is."""
    return tirx.Select(tirx.any(a > b, tirx.isnan(a)), a, b)


def smaller(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """Unlike TVM's minimum, this is NaN if either number is."""
    return tirx.Select(tirx.any(a < b, tirx.isnan(a)), a, b)


def maximum(a: relax.Expr, b: relax.Expr) -> relax.Var:
    return elementwise(larger, a, b)


def minimum(a: relax.Expr, b: relax.Expr) -> relax.Var:
    return elementwise(smaller, a, b)


def clip(x: relax.Expr, low: float, high: float) -> relax.Var:
    """Unlike `op.clip`, this passes NaN through."""

    def bounded(x: tirx.Expr) -> tirx.Expr:
        bottom, top = (tirx.const(bound, x.ty.dtype) for bound in (low, high))
        return tirx.Select(x < bottom, bottom, tirx.Select(x > top, top, x))

    return elementwise(bounded, x)


def relu(x: relax.Expr) -> relax.Var:
    """Unlike `op.nn.relu`, this passes NaN through."""
    return elementwise(lambda x: tirx.Select(x < 0, tirx.const(0, x.ty.dtype), x), x)


def softplus(x: relax.Expr) -> relax.Expr:
    return relu(x) + libm("log1p", op.exp(op.negative(op.abs(x))))


def shift(x: relax.Expr, count: relax.Expr, left: bool) -> relax.Var:
    """A count that is negative, or the width or more, shifts all bits out."""

    def shifted(x: tirx.Expr, count: tirx.Expr) -> tirx.Expr:
        last = tirx.const(x.ty.dtype.bits - 1, x.ty.dtype)
        is_inside = tirx.all(count >= 0, count <= last)
        count = tirx.Select(is_inside, count, last)
        moved = x << count if left else x >> count
        return tirx.Select(is_inside, moved, moved - moved if left else moved >> 1)

    return elementwise(shifted, x, count)


def extreme(x: relax.Expr, axes: list[int], keepdims: bool, largest: bool) -> relax.Expr:
    """Unlike `op.max` and `op.min`, this can give NaN and infinities."""

    def kernel(x: te.Tensor) -> te.Tensor:
        reducer = te.comm_reducer(
            lambda a, b: larger(a, b) if largest else smaller(a, b),
            lambda dtype: tirx.const(-np.inf if largest else np.inf, dtype),
        )
        loops = {axis: te.reduce_axis((0, x.shape[axis])) for axis in axes}

        def element(*index: tirx.Var) -> tirx.Expr:
            place = [loops.get(axis, own) for axis, own in enumerate(index)]
            return reducer(x(*place), axis=list(loops.values()))

        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return te.compute(shape, element)

    kept = emit_kernel(kernel, x)
    return kept if keepdims else op.squeeze(kept, axes)


def checked(x: relax.Expr, is_valid: relax.Expr, message: str) -> relax.Var:
    """A copy of `x`, or an error unless all of `is_valid`, which has its shape, is true."""

    def copy(operands: list[tirx.Buffer], results: list[tirx.Buffer]) -> tirx.Stmt:
        (values, flags), (result,) = operands, results
        with (
            IRBuilder() as builder,
            T.serial(0, values.shape[0]) as index,
            T.Assert(flags[index] != 0, message),
        ):
            T.buffer_store(result, values[index], [index])
        return builder.get()

    def kernel(values: te.Tensor, flags: te.Tensor) -> te.Tensor:
        return te.extern([values.shape], [values, flags], copy, dtype=[values.dtype])

    builder = relax.BlockBuilder.current()
    x = builder.emit(x)
    operands = map(builder.emit, [op.flatten(x), op.flatten(op.astype(is_valid, "int8"))])
    opaque = {"op_pattern": 8}  # TVM would try to fuse it, and fail.
    flat = builder.emit_te(kernel, *operands, primfunc_attrs=opaque)
    return op.reshape(flat, x.ty.shape)


def from_start(indices: relax.Expr, sizes: list[tirx.Expr | int], node: str) -> relax.Var:
    """Makes negative indices count from the start. One that is out of range is an error.

    There is one size, or else one for each place along the last axis."""
    limit, zero = size_vector(sizes), relax.const(0, "int64")
    limit = op.reshape(limit, []) if len(sizes) == 1 else limit
    indices = op.astype(indices, "int64")
    places = op.where(op.less(indices, zero), op.add(indices, limit), indices)
    is_valid = op.logical_and(op.greater_equal(places, zero), op.less(places, limit))
    return checked(
        places, is_valid, f"{node} has an index outside {sizes[0] if len(sizes) == 1 else sizes}"
    )


def divisor(x: relax.Expr, node: str) -> relax.Var:
    """Integers to divide by. Zero is an error."""
    return checked(x, op.not_equal(x, op.zeros_like(x)), f"{node} divides by zero")


def pad_with(x: relax.Expr, pads: list[list[int]], value: relax.Expr) -> relax.Var:
    """Pads with a value that is a tensor."""

    def kernel(x: te.Tensor, value: te.Tensor, pads: list[list[tirx.Expr]]) -> te.Tensor:
        def element(*index: tirx.Var) -> tirx.Expr:
            place = [own - start for own, (start, _) in zip(index, pads, strict=True)]
            is_inside = [
                tirx.all(own >= 0, own < size) for own, size in zip(place, x.shape, strict=True)
            ]
            return tirx.if_then_else(tirx.all(*is_inside), x(*place), value())

        return te.compute(
            [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)], element
        )

    builder = relax.BlockBuilder.current()
    return builder.emit_te(kernel, builder.emit(x), builder.emit(value), pads)


def pad_from(x: relax.Expr, pads: list[list[int]], mode: str) -> relax.Expr:
    """Pads any axes with their own elements, in one of NumPy's modes."""

    def source(place: tirx.Expr, size: tirx.Expr) -> tirx.Expr:
        if mode == "reflect":
            period = tirx.max(2 * size - 2, 1)
            return tirx.min(place % period, (0 - place) % period)
        return place % size if mode == "wrap" else tirx.max(tirx.min(place, size - 1), 0)

    def kernel(x: te.Tensor, pads: list[list[tirx.Expr]]) -> te.Tensor:
        axes = list(zip(x.shape, pads, strict=True))

        def element(*index: tirx.Var) -> tirx.Expr:
            places = zip(index, axes, strict=True)
            return x(*[source(own - start, size) for own, (size, (start, _)) in places])

        return te.compute([size + sum(pair) for size, pair in axes], element)

    builder = relax.BlockBuilder.current()
    return builder.emit_te(kernel, builder.emit(x), pads)


def top_k(x: relax.Expr, k: int, axis: int, largest: bool) -> tuple[relax.Var, relax.Var]:
    """The best elements and their indices, as two values."""
    builder = relax.BlockBuilder.current()
    both = builder.emit(op.topk(x, k, axis, largest=largest, dtype="int64"))
    return builder.emit(both[0]), builder.emit(both[1])
