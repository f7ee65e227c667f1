"""Tensors that outlive a run, with the interface of ONNX Runtime's."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from . import _native
from .arrays import ONNX_NAMES, Array, as_array, dtype_of, lend, lend_from_device, receive
from .devices import CPU, Device, device_named, device_of, name_of
from .errors import InvalidArgument

# ONNX's number for each element type.
_CODES = {
    "f32": 1, "u8": 2, "i8": 3, "u16": 4, "i16": 5, "i32": 6, "i64": 7, "bool": 9, "f16": 10,
    "f64": 11, "u32": 12, "u64": 13, "bf16": 16,
}  # fmt: skip
_BY_CODE = {code: name for name, code in _CODES.items()}


def _numpy_type(element_type: Any) -> np.dtype[Any]:
    """From one of NumPy's types, or from ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _BY_CODE:
        raise InvalidArgument(f"element type {element_type} is not one that Tenon runs")
    return dtype_of(_BY_CODE[element_type])


class OrtValue:
    """A dense tensor. One in main memory shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        array = np.require(array, requirements=["C", "A"])
        self._array: Array | None = array
        # As the native session takes it, without its name.
        self._lent = lend("OrtValue", array, None)[1:]
        self._device, self._start, self._size = CPU, int(array.ctypes.data), array.nbytes

    @classmethod
    def _of(
        cls, dtype: str, shape: Sequence[int], data: "_native.Memory | _native.DeviceTensor"
    ) -> Self:
        """A tensor that the native session has given."""
        if not isinstance(data, _native.DeviceTensor):
            return cls(receive(dtype, list(shape), data))
        value = cls.__new__(cls)
        value._array, value._lent = None, (dtype, tuple(shape), data)
        value._device, value._start = data.location()
        value._size = math.prod(shape) * dtype_of(dtype).itemsize
        return value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls(as_array(numpy_obj))._to(device_named(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """The array's memory, read as elements of another type of the same size."""
        dtype = _numpy_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"elements of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """A tensor of zeros."""
        zeros = np.zeros(shape, _numpy_type(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(as_array(data)) if device_of(data) == CPU else cls._of(*lend_from_device(data))

    @classmethod
    def _at(cls, device: Device, address: int, element_type: Any, shape: Sequence[int]) -> Self:
        """The tensor at an address, whose memory the caller keeps alive."""
        dtype = _numpy_type(element_type)
        size = math.prod(shape) * dtype.itemsize
        if size and not (address and address % dtype.itemsize == 0):
            raise InvalidArgument(f"{address:#x} cannot be the address of a tensor of {dtype}")
        if device != CPU:
            name = lend("OrtValue", np.empty(0, dtype), None)[1]
            tensor = _native.DeviceTensor.at(name, list(shape), device, address, None)
            return cls._of(name, shape, tensor)
        memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
        return cls(np.frombuffer(memoryview(memory), dtype).reshape(shape))

    def _to(self, device: Device) -> Self:
        """Itself if it is there, or else a copy."""
        if device == self._device:
            return self
        if device == CPU:
            return type(self)(self.numpy())
        return self._of(*self._lent[:2], _native.DeviceTensor.upload(("", *self._lent), device))

    def numpy(self) -> Array:
        """A view of its memory, or a copy if that is on a device."""
        return receive(*self._lent[2].download()) if self._array is None else self._array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        new = data if isinstance(data, OrtValue) else OrtValue.from_dlpack(data)
        if (new._lent[0], new._size) != (self._lent[0], self._size):
            given, own = (f"{dtype_of(it._lent[0])}{it.shape()}" for it in (new, self))
            raise InvalidArgument(f"{given} cannot replace {own}")
        if self._array is None:
            self._lent[2].write(("", *new._lent))
        else:
            self._array[...] = new.numpy().reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._lent[1])

    def data_type(self) -> str:
        return f"tensor({ONNX_NAMES[self._lent[0]]})"

    def element_type(self) -> int:
        return _CODES[self._lent[0]]

    def data_ptr(self) -> int:
        return self._start

    def tensor_size_in_bytes(self) -> int:
        return self._size

    def device_name(self) -> str:
        return name_of(self._device)

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def has_value(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """A run has waited for its work, so no stream needs to."""
        if self._array is not None:
            return self._array.__dlpack__(**options)
        if options.get("copy") or options.get("dl_device") not in (None, self._device):
            raise BufferError("a tensor on a device is only shared: copy it with `numpy()`")
        return _native.to_capsule(self._lent[2])

    def __dlpack_device__(self) -> Device:
        return self._device
