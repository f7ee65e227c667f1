"""The operators that TensorFlow has no single call for. A program gets only those that it uses."""

from collections.abc import Callable

import tensorflow as tf


def require(condition: tf.Tensor, text: str) -> None:
    tf.debugging.Assert(condition, [f"the inputs' sizes do not meet `{text}`"])


def from_start(indices: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """Makes negative indices count from the start."""
    return tf.where(indices < 0, indices + tf.cast(sizes, indices.dtype), indices)


def take(x: tf.Tensor, indices: tf.Tensor, axis: int) -> tf.Tensor:
    """Takes slices along an axis. Unlike in `tf.gather`, indices may be negative."""
    return tf.gather(x, from_start(indices, tf.shape(x)[axis]), axis=axis)


def slice_places(x: tf.Tensor, indices: tf.Tensor, batch_dims: int = 0) -> tf.Tensor:
    """Makes tuples of indices into `x` count from the start."""
    return from_start(indices, tf.shape(x)[batch_dims : batch_dims + indices.shape[-1]])


def element_places(x: tf.Tensor, indices: tf.Tensor, axis: int) -> tf.Tensor:
    """Turns each index along `axis` into the whole tuple of indices of its element."""
    sizes = tf.unstack(tf.shape(indices, indices.dtype))
    grid = tf.meshgrid(*[tf.range(size) for size in sizes], indexing="ij")
    grid[axis] = from_start(indices, tf.shape(x)[axis])
    return tf.stack(grid, axis=-1)


def pad_from(x: tf.Tensor, pads: list[list[int]], mode: str) -> tf.Tensor:
    """Pads any axes with their own elements, in one of NumPy's modes."""
    for axis, (before, after) in enumerate(pads):
        if any(tf.is_tensor(pad) or pad > 0 for pad in (before, after)):
            size = x.shape[axis] or tf.shape(x)[axis]
            places = tf.range(-before, size + after)
            if mode == "reflect":
                period = tf.maximum(2 * size - 2, 1)
                places = tf.minimum(places % period, -places % period)
            places = places % size if mode == "wrap" else tf.clip_by_value(places, 0, size - 1)
            x = tf.gather(x, places, axis=axis)
    return x


def reduce_windows(
    x: tf.Tensor,
    reduce: Callable[..., tf.Tensor],
    kernel: list[int],
    strides: list[int],
    dilations: list[int],
) -> tf.Tensor:
    """Pools a channels-last tensor with any strides and dilations, one axis at a time."""
    for axis, (taps, stride, dilation) in enumerate(
        zip(kernel, strides, dilations, strict=True), start=1
    ):
        starts = tf.range(0, tf.shape(x)[axis] - (taps - 1) * dilation, stride)
        windows = tf.gather(x, starts[:, None] + dilation * tf.range(taps), axis=axis)
        x = reduce(windows, axis + 1)
    return x


def average_pool(
    x: tf.Tensor,
    kernel: list[int],
    strides: list[int],
    dilations: list[int],
    pads: list[list[int]],
    count_include_pad: bool,
) -> tf.Tensor:
    """An average pool with explicit pads and dilations."""
    counts = tf.pad(tf.ones_like(x[:1, ..., :1]), pads, constant_values=float(count_include_pad))
    sums = reduce_windows(tf.pad(x, pads), tf.reduce_sum, kernel, strides, dilations)
    return sums / reduce_windows(counts, tf.reduce_sum, kernel, strides, dilations)


def layer_norm(x: tf.Tensor, axes: list[int], epsilon: float) -> tf.Tensor:
    """Gives some axes a mean of zero and a variance of one."""
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon)


def shift_left(x: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """A count that is negative, or the width or more, shifts all bits out."""
    is_inside = (count >= 0) & (count < 8 * x.dtype.size)
    return tf.where(is_inside, tf.bitwise.left_shift(x, count), tf.zeros_like(x))


def shift_right(x: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """A count that is negative, or the width or more, shifts all bits out."""
    width = 8 * x.dtype.size
    emptied = tf.zeros_like(x) if x.dtype.is_unsigned else tf.bitwise.right_shift(x, width - 1)
    return tf.where((count >= 0) & (count < width), tf.bitwise.right_shift(x, count), emptied)


def top_k(x: tf.Tensor, k: int, axis: int, largest: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k` along any axis, and in either direction."""
    swap = list(range(len(x.shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows = tf.transpose(x, swap)
    flip = tf.identity if largest else tf.negative if x.dtype.is_floating else tf.bitwise.invert
    values, indices = tf.math.top_k(flip(rows), k, index_type=tf.int64)
    return tf.transpose(flip(values), swap), tf.transpose(indices, swap)


def dilate(kernel: tf.Tensor, dilations: list[int]) -> tf.Tensor:
    """Puts zeros between a kernel's taps, for the convolutions that take no dilations."""
    for axis, dilation in enumerate(dilations):
        parts = tf.unstack(kernel, axis=axis)
        gap = [tf.zeros_like(parts[0])] * (dilation - 1)
        kernel = tf.stack([parts[0], *(one for part in parts[1:] for one in [*gap, part])], axis)
    return kernel


def grouped(
    convolve: Callable[..., tf.Tensor], groups: int, x: tf.Tensor, kernel: tf.Tensor, *rest: object
) -> tf.Tensor:
    """Convolves each group of channels by itself, for the convolutions that take no groups."""
    pairs = zip(tf.split(x, groups, axis=-1), tf.split(kernel, groups, axis=-1), strict=True)
    return tf.concat([convolve(*pair, *rest) for pair in pairs], axis=-1)
