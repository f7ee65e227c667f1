"""Inputs and outputs that stay bound from run to run, with the interface of ONNX Runtime's."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from .arrays import Array, as_array
from .devices import CPU, Device, device_named
from .errors import InvalidArgument
from .values import OrtValue

if TYPE_CHECKING:
    from .session import InferenceSession


class IOBinding:
    """An input and an output that are bound to the same memory are updated in place."""

    def __init__(self, session: "InferenceSession") -> None:
        self._declared = session._declared
        self._output_names = session._positions
        self._inputs: dict[str, OrtValue] = {}
        # An output with only a device gets new memory there in each run.
        self._outputs: dict[str, OrtValue | Device] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._declared:
            raise InvalidArgument(
                f"there is no input `{name}`; the model takes {', '.join(self._declared)}"
            )
        self._inputs[name] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(as_array(arr_on_cpu, self._declared.get(name))))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = device_named(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue._at(device, buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        self._bind_output(name, ortvalue or CPU)

    def _bind_output(self, name: str, target: OrtValue | Device) -> None:
        if name not in self._output_names:
            raise InvalidArgument(
                f"there is no output `{name}`; the model gives {', '.join(self._output_names)}"
            )
        self._outputs[name] = target

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            return self._bind_output(name, device)
        if element_type is None or shape is None:
            raise InvalidArgument(
                f"output `{name}` is bound to an address, so it needs its type and shape"
            )
        self.bind_ortvalue_output(name, OrtValue._at(device, buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = {}

    def synchronize_inputs(self) -> None:
        """A run waits for its own work."""

    def synchronize_outputs(self) -> None:
        """A run waits for its own work."""

    def _run(self, session: _native.Session, controls: "_native._Controls") -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        targets = {
            name: value for name, value in self._outputs.items() if isinstance(value, OrtValue)
        }
        states = _states(self._inputs, targets)
        updated = set(states.values())
        given = session.run_into(
            [(name, *value._lent) for name, value in self._inputs.items() if name not in updated],
            [((name, *value._lent), states.get(name)) for name, value in targets.items()],
            [name for name in self._outputs if name not in targets],
            controls,
        )
        self._results = {
            name: it if isinstance(it, OrtValue) else OrtValue._of(*given[name])._to(it)
            for name, it in self._outputs.items()
        }


def _states(inputs: Mapping[str, OrtValue], outputs: Mapping[str, OrtValue]) -> dict[str, str]:
    """For each output with exactly an input's memory, that input. Other overlaps are refused."""
    spans = sorted(
        ((value._device, value._start), is_input, (value._device, value._start + value._size), name)
        for is_input, values in enumerate([outputs, inputs])
        for name, value in values.items()
        if value._size
    )
    states: dict[str, str] = {}
    # The end of the memory so far and whose it is, for the outputs and for the inputs.
    reach = [((CPU, 0), ""), ((CPU, 0), "")]
    for start, is_input, end, name in spans:
        (written, output), (read, reader) = reach
        if start < written:
            own, other = (inputs if is_input else outputs)[name], outputs[output]
            is_same = (own._start, *own._lent[:2]) == (other._start, *other._lent[:2])
            if not (is_input and is_same and states.setdefault(output, name) == name):
                raise InvalidArgument(
                    f"`{name}` overlaps the memory of output `{output}`, "
                    "and is not the one input that it updates"
                )
        elif start < read and not is_input:
            raise InvalidArgument(
                f"output `{name}` overlaps a part of the memory of input `{reader}`"
            )
        reach[is_input] = max(reach[is_input], (end, name))
    return states
