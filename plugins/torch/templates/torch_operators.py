"""What the layers of custom operators share. It follows the kit's `kernel.py` in one file."""

from typing import Any

import torch
from kernel import Kernel, TensorSpec


class KernelLayer(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A layer that calls a `torch.library` operator, and that exports to ONNX as one node."""

    kernel: Kernel
    operator: Any
    # The attributes whose default is an empty list, which the exporter cannot write.
    empty_by_default: tuple[str, ...] = ()

    def __init__(self, *values: Any) -> None:
        super().__init__()
        self.values = values

    def forward(self, *inputs: torch.Tensor) -> Any:
        if not (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()):
            return self.operator(*inputs, *self.values)
        outputs = self.kernel.infer(self.values, [self.describe(x) for x in inputs])
        results = torch.onnx.ops.symbolic_multi_out(
            self.kernel.name,
            inputs,
            self.onnx_attributes(),
            dtypes=[getattr(torch, output.dtype) for output in outputs],
            shapes=[output.shape for output in outputs],
            version=1,
        )
        return results[0] if len(results) == 1 else tuple(results)

    def onnx_attributes(self) -> dict[str, Any]:
        """The values in their declared types, since the exporter goes by Python's."""
        attributes: dict[str, Any] = {}
        for (name, declared), value in zip(
            self.kernel.attributes.items(), self.values, strict=True
        ):
            convert: Any = float if "float" in declared else str if "string" in declared else int
            if not declared.startswith("list"):
                attributes[name] = convert(value)
            elif len(value) > 0 or name not in self.empty_by_default:
                attributes[name] = [convert(item) for item in value]
        return attributes

    @staticmethod
    def describe(x: torch.Tensor, data: int | None = None) -> TensorSpec:
        return TensorSpec(str(x.dtype).removeprefix("torch."), [int(n) for n in x.shape], data)

    @classmethod
    def register(cls, name: str, schema: str, kernel: Kernel) -> Any:
        """Makes a kernel a `torch.library` operator. It computes on the processor."""
        count = len(kernel.inputs)

        def allocate(arguments: tuple[Any, ...], device: Any) -> list[torch.Tensor]:
            outputs = kernel.infer(arguments[count:], [cls.describe(x) for x in arguments[:count]])
            types = [(output.shape, getattr(torch, output.dtype)) for output in outputs]
            return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in types]

        def pack(outputs: list[torch.Tensor]) -> Any:
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        def run(*arguments: Any) -> Any:
            inputs = [x.cpu().contiguous() for x in arguments[:count]]
            outputs = allocate(arguments, "cpu")
            specs = [cls.describe(x, x.data_ptr()) for x in inputs + outputs]
            kernel.compute(arguments[count:], specs[:count], specs[count:])
            return pack([y.to(arguments[0].device) for y in outputs])

        operator = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
        operator.register_fake(lambda *arguments: pack(allocate(arguments, arguments[0].device)))
        return operator
