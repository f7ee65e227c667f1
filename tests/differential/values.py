"""Values that know their contents, and how far rounding can move them.

Two right implementations round differently, and `Floor`, a comparison or a cancellation can turn
that into any difference at all. So each value has two shadows, computed with rounding-sized noise
of opposite signs after every inexact operator. A value whose shadows stray is never compared.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from oracle import Array

DType = np.dtype[Any]

BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64 = map(
    np.dtype, ["?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
)
# A type is listed as often as it should be drawn.
FLOATS: tuple[DType, ...] = (F32,) * 8 + (F16, F64)
SIGNED = (I32, I64, I64, I8, I16)
UNSIGNED = (U8, U8, U16, U32, U64)
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS * 2 + INTEGERS
ANY = NUMBERS + (BOOL,) * 2

MAX_ELEMENTS = 20_000
MAX_MAGNITUDE = 255


@dataclass(eq=False)
class Value:
    name: str
    array: Array
    shadows: tuple[Array, Array]
    is_constant: bool = False

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def shape(self) -> list[int]:
        return list(self.array.shape)

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def is_exact(self) -> bool:
        return all(np.array_equal(shadow, self.array) for shadow in self.shadows)

    def is_comparable(self) -> bool:
        """Whether every right implementation gives this value, well within the tolerance."""
        if self.array.size > MAX_ELEMENTS or any(s.shape != self.array.shape for s in self.shadows):
            return False
        if not scale(self.array) <= MAX_MAGNITUDE:
            return False
        limit = {F16: 4e-3, F32: 2e-5, F64: 2e-5}.get(self.dtype, 0) * scale(self.array)
        return all((abs(s.astype(F64) - self.array) <= limit).all() for s in self.shadows)


def scale(array: Array) -> float:
    """What errors are measured against: the largest magnitude, but at least 1."""
    return float(np.max(abs(array.astype(F64)), initial=1))


def with_noise(value: Value, rng: np.random.Generator) -> Value:
    """The value as an operator that rounds might give it."""
    if value.dtype.kind != "f":
        return value
    magnitude = np.nan_to_num(abs(value.array.astype(F64)), posinf=0)
    size = (1e-3 if value.dtype == F16 else 5e-7) * (magnitude + magnitude.max(initial=0.5) / 4)
    noise = size * rng.choice([-1, 1], value.shape)
    up, down = value.shadows
    if up.shape == down.shape == noise.shape:
        value.shadows = np.array(up + noise, value.dtype), np.array(down - noise, value.dtype)
    return value
