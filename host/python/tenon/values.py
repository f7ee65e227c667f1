"""Tensors that outlive a run, with the interface of ONNX Runtime's."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .arrays import ONNX_NAMES, Array, as_array, dtype_of, lend
from .errors import InvalidArgument

# ONNX's number for each element type.
_CODES = {
    "f32": 1, "u8": 2, "i8": 3, "u16": 4, "i16": 5, "i32": 6, "i64": 7, "bool": 9, "f16": 10,
    "f64": 11, "u32": 12, "u64": 13, "bf16": 16,
}  # fmt: skip
_BY_CODE = {code: name for name, code in _CODES.items()}


def require_processor(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidArgument(f"a tensor cannot be on `{device_type}`, only on `cpu`")


def _numpy_type(element_type: Any) -> np.dtype[Any]:
    """From one of NumPy's types, or from ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _BY_CODE:
        raise InvalidArgument(f"element type {element_type} is not one that Tenon runs")
    return dtype_of(_BY_CODE[element_type])


class OrtValue:
    """A dense tensor in main memory. It shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = np.require(array, requirements=["C", "A"])
        # As the native session takes it, without its name.
        self._lent = lend("OrtValue", self._array, None)[1:]
        self._start: int = self._array.ctypes.data

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        require_processor(device_type)
        return cls(as_array(numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """A tensor of zeros."""
        require_processor(device_type)
        return cls(np.zeros(shape, _numpy_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(as_array(data))

    @classmethod
    def _at(cls, address: int, element_type: Any, shape: Sequence[int]) -> Self:
        """The tensor at an address, whose memory the caller keeps alive."""
        dtype = _numpy_type(element_type)
        size = math.prod(shape) * dtype.itemsize
        if size and not (address and address % dtype.itemsize == 0):
            raise InvalidArgument(f"{address:#x} cannot be the address of a tensor of {dtype}")
        memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
        return cls(np.frombuffer(memoryview(memory), dtype).reshape(shape))

    def numpy(self) -> Array:
        """A view of its memory."""
        return self._array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        new = as_array(data)
        if (new.dtype, new.size) != (self._array.dtype, self._array.size):
            own = f"{self._array.dtype}{self.shape()}"
            raise InvalidArgument(f"{new.dtype}{list(new.shape)} cannot replace {own}")
        self._array[...] = new.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return f"tensor({ONNX_NAMES[self._lent[0]]})"

    def element_type(self) -> int:
        return _CODES[self._lent[0]]

    def data_ptr(self) -> int:
        return self._start

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()
