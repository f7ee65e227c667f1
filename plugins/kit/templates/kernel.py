"""Custom operators, whose kernels are in libraries with the interface of `tenon_operator.h`."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

MAX_RANK = 16
SCRATCH_ALIGNMENT = 64
DTYPE_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()}
INTEGER_RANGES = {"bool": (0, 2), "int32": (-(2**31), 2**31), "int64": (-(2**63), 2**63)}


class TensorSpec(NamedTuple):
    """A row-major tensor. `data` is its address, where that is needed."""

    dtype: str
    shape: Sequence[int]
    data: int | None = None


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("layout", ctypes.c_int32 * MAX_RANK),
        ("strides", ctypes.c_int64 * MAX_RANK),
    )

    @staticmethod
    def of(spec: TensorSpec) -> "CTensor":
        rank = len(spec.shape)
        if rank > MAX_RANK:
            raise ValueError(f"a custom operator takes up to {MAX_RANK} axes, not {rank}")
        tensor = CTensor(spec.data, DTYPE_CODES[spec.dtype], rank)
        tensor.layout[:] = range(MAX_RANK)
        stride = 1
        for axis in reversed(range(rank)):
            tensor.shape[axis], tensor.strides[axis] = spec.shape[axis], stride
            stride *= spec.shape[axis]
        return tensor


class CAttribute(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("kind", ctypes.c_int32),
        ("count", ctypes.c_size_t),
        ("items", ctypes.c_void_p),
    )

    @staticmethod
    def of(name: str, declared: str, value: Any) -> "CAttribute":
        scalar = declared.removeprefix("list(").removesuffix(")")
        values = [value] if scalar == declared else list(value)
        items: Any
        if scalar == "float":
            kind, items = 1, (ctypes.c_float * len(values))(*values)
        elif scalar == "string":
            kind, items = 3, (ctypes.c_char_p * len(values))(*(text.encode() for text in values))
        else:
            low, high = INTEGER_RANGES[scalar]
            if not all(low <= item < high for item in values):
                raise ValueError(f"attribute {name!r} must be {declared}, and is {value}")
            kind, items = 2, (ctypes.c_int64 * len(values))(*values)
        # ONNX numbers each kind of list 5 after its items' kind.
        kind += 0 if scalar == declared else 5
        return CAttribute(name.encode(), kind, len(values), ctypes.cast(items, ctypes.c_void_p))


class CCall(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("attributes", ctypes.POINTER(CAttribute)),
        ("attribute_count", ctypes.c_size_t),
        ("inputs", ctypes.POINTER(CTensor)),
        ("input_count", ctypes.c_size_t),
        ("outputs", ctypes.POINTER(CTensor)),
        ("output_count", ctypes.c_size_t),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
        ("message", ctypes.c_char * 512),
    )


CFunction = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(CCall))


class COperator(ctypes.Structure):
    _fields_ = (
        ("abi", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("signature", ctypes.c_char_p),
        ("infer_outputs", CFunction),
        ("compute", CFunction),
        ("infer_scratch", CFunction),
    )


class Kernel:
    """One operator of a library. Its methods take the attributes' values in the declared order."""

    def __init__(
        self,
        library: Path,
        symbol: str,
        name: str,
        inputs: list[tuple[str, str, list[str]]],
        outputs: int,
        attributes: dict[str, str],
    ) -> None:
        """Each input has a name, a type variable, and the element types that it may have."""
        entry_point = ctypes.CDLL(str(library.absolute()))[symbol]
        entry_point.restype = ctypes.POINTER(COperator)
        self.table = entry_point().contents
        self.name, self.inputs, self.outputs, self.attributes = name, inputs, outputs, attributes

    def infer(self, values: Sequence[Any], inputs: list[TensorSpec]) -> list[TensorSpec]:
        """Checks the inputs and attributes, and gives the outputs' types and shapes."""
        bound: dict[str, str] = {}
        for (name, variable, dtypes), spec in zip(self.inputs, inputs, strict=True):
            allowed = [bound[variable]] if variable in bound else dtypes
            if spec.dtype not in allowed:
                raise TypeError(f"{self.name}: {name!r} is {spec.dtype}, not one of {allowed}")
            bound[variable] = spec.dtype
        call = self.prepare(values, inputs, [inputs[0]._replace(data=None)] * self.outputs)
        self.invoke(self.table.infer_outputs, call)
        outputs = call.outputs[: self.outputs]
        return [TensorSpec(DTYPE_NAMES[it.dtype], it.shape[: it.rank]) for it in outputs]

    def compute(
        self, values: Sequence[Any], inputs: list[TensorSpec], outputs: list[TensorSpec]
    ) -> None:
        """Fills outputs of the types and shapes that `infer` gives."""
        if all(0 in output.shape for output in outputs):
            return
        call = self.prepare(values, inputs, outputs)
        if self.table.infer_scratch:
            self.invoke(self.table.infer_scratch, call)
        scratch = ctypes.create_string_buffer(call.scratch_bytes + SCRATCH_ALIGNMENT)
        call.scratch = ctypes.addressof(scratch) + -ctypes.addressof(scratch) % SCRATCH_ALIGNMENT
        self.invoke(self.table.compute, call)

    def prepare(
        self, values: Sequence[Any], inputs: list[TensorSpec], outputs: list[TensorSpec]
    ) -> CCall:
        declared = zip(self.attributes.items(), values, strict=True)
        attributes = [CAttribute.of(name, kind, value) for (name, kind), value in declared]
        return CCall(
            ctypes.sizeof(CCall),
            (CAttribute * len(attributes))(*attributes),
            len(attributes),
            (CTensor * len(inputs))(*map(CTensor.of, inputs)),
            len(inputs),
            (CTensor * len(outputs))(*map(CTensor.of, outputs)),
            len(outputs),
        )

    def invoke(self, function: Any, call: CCall) -> None:
        if function(call) != 0:
            raise RuntimeError(f"{self.name}: {call.message.decode(errors='replace')}")
