"""Makes kernels functions of TVM's runtime. It follows the kit's `kernel.py` in one file."""

import json
from typing import Any

import numpy as np
import tvm
from kernel import Kernel, TensorSpec


def pack_attributes(values: dict[str, Any]) -> Any:
    """The attributes as one argument of `call_dps_packed`, which comes before the inputs."""
    return tvm.ir.StringImm(json.dumps(values))


def register_kernel(name: str, kernel: Kernel) -> None:
    """Lets `call_dps_packed` reach a kernel under a name."""

    def run(attributes: str, *tensors: Any) -> None:
        given = json.loads(attributes)
        values = [given[name] for name in kernel.attributes]
        arrays = [np.from_dlpack(tensor) for tensor in tensors]
        specs = [TensorSpec(str(it.dtype), list(it.shape), it.ctypes.data) for it in arrays]
        inputs, outputs = specs[: len(kernel.inputs)], specs[len(kernel.inputs) :]
        inferred = kernel.infer(values, inputs)
        if inferred != [output._replace(data=None) for output in outputs]:
            raise TypeError(f"{kernel.name} gives {inferred}, which the call does not declare")
        kernel.compute(values, inputs, outputs)

    tvm.register_global_func(name, run, override=True)
