"""Takes NumPy arrays, DLPack tensors and lists as inputs, and gives arrays back."""

from typing import Any

import numpy as np
import numpy.typing as npt

from . import _native
from .devices import CPU, device_of
from .errors import InvalidArgument

Array = npt.NDArray[Any]

# Tenon's name for each element type, and NumPy's. NumPy knows bfloat16 through `ml_dtypes`.
NUMPY_NAMES = {
    "bool": "bool",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
ONNX_NAMES = NUMPY_NAMES | {"f32": "float", "f64": "double"}
_NAMES = {np.dtype(theirs): ours for ours, theirs in NUMPY_NAMES.items() if ours != "bf16"}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}


def dtype_of(name: str) -> np.dtype[Any]:
    if name != "bf16":
        return _DTYPES[name]
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def as_array(value: Any, declared: str | None = None) -> Array:
    """A view of a tensor's own memory. A list has no type, so it gets the declared one."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, value.dtype.newbyteorder("="))
    # NumPy's DLPack refuses the bfloat16 that an `OrtValue` may hold.
    if isinstance(held := getattr(value, "_array", None), np.ndarray):
        return as_array(held)
    if hasattr(value, "__dlpack__"):
        # PyTorch lends no tensor that records gradients.
        return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    return np.asarray(value, dtype_of(declared) if declared else None)


def lend(name: str, value: Any, declared: str | None) -> tuple[str, str, tuple[int, ...], Any]:
    """An input as the native session takes it. Only one that is not dense is copied."""
    if type(value) is not np.ndarray or value.dtype not in _NAMES:
        try:
            if device_of(value) != CPU:
                return name, *lend_from_device(value)
            value = as_array(value, declared)
        except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidArgument(f"input `{name}`: {error}") from error
    dtype = _NAMES.get(value.dtype)
    if dtype is None and value.dtype.name != "bfloat16":
        raise InvalidArgument(f"input `{name}` is {value.dtype}, which Tenon does not run")
    return name, dtype or "bf16", value.shape, value.ravel().view(np.uint8)


def lend_from_device(value: Any) -> tuple[str, tuple[int, ...], _native.DeviceTensor]:
    """A DLPack tensor on a device. Its producer has to order its own work before a run."""
    capsule = (value.detach() if hasattr(value, "detach") else value).__dlpack__()
    dtype, shape, address = _native.read_capsule(capsule)
    tensor = _native.DeviceTensor.at(dtype, shape, device_of(value), address, capsule)
    return dtype, tuple(shape), tensor


def receive(dtype: str, shape: list[int], data: "_native.Memory") -> Array:
    """An output of the native session, over its own memory."""
    return np.ndarray(shape, dtype_of(dtype), memoryview(data))
