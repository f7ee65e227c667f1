"""Devices by ONNX Runtime's names and by DLPack's numbers."""

from .errors import InvalidArgument

Device = tuple[int, int]

CPU: Device = (1, 0)
_TYPES = {
    "cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10, "ext": 12, "oneapi": 14,
}  # fmt: skip


def device_named(device_type: str, device_id: int) -> Device:
    if device_type not in _TYPES:
        raise InvalidArgument(f"`{device_type}` is none of the devices {', '.join(_TYPES)}")
    return CPU if device_type == "cpu" else (_TYPES[device_type], device_id)


def name_of(device: Device) -> str:
    return next((name for name, code in _TYPES.items() if code == device[0]), str(device[0]))


def device_of(tensor: object) -> Device:
    """Where a DLPack tensor is. The host can address pinned and managed memory."""
    kind, number = getattr(tensor, "__dlpack_device__", lambda: CPU)()
    return CPU if kind in (1, 3, 11, 13) else (int(kind), int(number))
