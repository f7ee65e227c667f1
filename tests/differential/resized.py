"""Finds other sizes at which a random graph runs, and has answers that can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from builder import Builder
from oracle import Array, Feed, Rejected
from values import Value

ATTEMPTS = 48
MOST_SOUND, MOST_UNSOUND = 8, 3

# What these make of an empty tensor is defined, even if the result has elements.
TAKE_NOTHING = {"Shape", "Size", "ReduceSum", "ConstantOfShape"}


@dataclass
class Request:
    inputs: Feed
    # Whether every right implementation gives the same answers. If not, it may break the model.
    is_sound: bool


def requests(g: Builder, inputs: Feed) -> list[Request]:
    """Distinct variants of the inputs, in a random order."""
    if g.sums:  # Their operands are large, and are made for one size.
        return []
    found, seen = list[Request](), {identity(inputs)}
    for _ in range(ATTEMPTS):
        feed = varied(g, inputs)
        if identity(feed) in seen:
            continue
        seen.add(identity(feed))
        request = Request(feed, is_sound(g, feed))
        alike = sum(other.is_sound == request.is_sound for other in found)
        if alike < (MOST_SOUND if request.is_sound else MOST_UNSOUND):
            found.append(request)
        elif request.is_sound:
            break
    g.rng.shuffle(found)
    return found


def identity(feed: Feed) -> str:
    return repr([(array.shape, is_list(array) and array.tolist()) for array in feed.values()])


def is_list(array: Array) -> bool:
    """Whether it may hold sizes, bounds or the like."""
    return array.dtype.kind == "i" and array.ndim <= 1 and array.size <= 10


def varied(g: Builder, inputs: Feed) -> Feed:
    """Mostly the axes of one size change together, since operators need many of them equal."""
    sizes = sorted({size for array in inputs.values() for size in array.shape})
    chosen = g.rng.sample(sizes, min(len(sizes), g.one_of(1, 1, 1, 2, 3)))
    new = {size: g.one_of(0, 1, size + 1, size * 2, g.size(), g.one_of(*sizes)) for size in chosen}
    share, feed = g.one_of(1, 1, 0.5), {}
    for name, array in inputs.items():
        if is_list(array) and g.chance(0.7):
            steps = g.arrays.integers(-1, 3, array.shape) * (g.arrays.random(array.shape) < 0.3)
            feed[name] = np.array(array + steps, array.dtype)
        else:
            shape = [new.get(size, size) if g.chance(share) else size for size in array.shape]
            feed[name] = tiled(array, shape)
    return feed


def tiled(array: Array, shape: list[int]) -> Array:
    """The array cropped or repeated along each axis, so that its elements stay valid."""
    if array.size == 0:
        return np.ones(shape, array.dtype)
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="wrap")
    return array


def is_sound(g: Builder, feed: Feed) -> bool:
    known = g.known | {name: Value(name, array, (array, array)) for name, array in feed.items()}
    compared = {value.name for value in g.pool}
    try:
        for step in g.steps:
            results = step.results(known, g.arrays)
            changed = [known[it] for it in step.operands if known[it].shape != g.known[it].shape]
            if changed and not is_defined(step.last.op_type, changed, results):
                return False
            if step.last.op_type == "GroupQueryAttention" and is_inconsistent(
                step.last.input, known
            ):
                return False
            for value in results:
                if value.name in compared and not value.is_comparable():
                    return False
                known[value.name] = value
    except Rejected:
        return False
    return True


def is_defined(op: str, changed: list[Value], results: list[Value]) -> bool:
    """Whether ONNX says what the results are, once some operands have changed their shapes."""
    if op.endswith(("Pool", "Conv", "ConvTranspose")) and any(0 in it.shape[2:] for it in changed):
        return False
    if op == "NonMaxSuppression" and any(it.shape == [0] for it in changed):
        return False  # ONNX Runtime reads a threshold from a tensor that has none.
    is_from_nothing = any(it.array.size == 0 for it in changed) and results[0].array.size > 0
    return op in TAKE_NOTHING or not is_from_nothing


def is_inconsistent(operands: Sequence[str], known: dict[str, Value]) -> bool:
    """Whether the lengths disagree with the queries or the caches, which nothing defines."""
    lengths, queries = known[operands[5]].array.reshape(-1, 1) + 1, known[operands[0]].shape[1]
    caches = [known[name].array for name in operands[3:5] if name]
    stale = (cache.any((1, 3)) & (np.arange(cache.shape[2]) >= lengths) for cache in caches)
    is_off = lengths < queries if caches else lengths != queries
    return bool(is_off.any()) or any(it.any() for it in stale)
