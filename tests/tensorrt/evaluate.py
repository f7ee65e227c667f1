"""Computes networks that simulator.cpp has read back from TensorRT, until its input ends.

A request is frames: the network as JSON and its weights, or `same` for those of the last request;
the sizes of the inputs; and `run` with the inputs one after another, or nothing to ask for shapes.
The answer is one frame that holds a frame with a complaint, perhaps empty, and then the outputs or
their sizes.
"""

import json
import math
import sys
from typing import Any

import numpy as np
import sampling  # noqa: F401
import windows  # noqa: F401 - it adds to MEANINGS.
from layers import MEANINGS, TYPES, Array, Layer

# No size depends on what these layers compute.
SLOW_AND_KEEP_SHAPE = {"ACTIVATION", "NORMALIZATION", "SOFTMAX"}


def read_frame() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little"))


def frame(contents: bytes) -> bytes:
    return len(contents).to_bytes(8, "little") + contents


def widened(array: Array) -> Array:
    """A 16-bit layer is computed in f32 and rounded once."""
    return array.astype(np.float32) if array.itemsize == 2 else array


def read_by(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The tensors that a layer reads."""
    operands = [*fields["inputs"], *fields.values()]
    return [it for it in operands if isinstance(it, dict) and "id" in it]


def read_inputs(ports: list[dict[str, Any]], sizes: bytes, data: bytes) -> dict[int, Array]:
    """The inputs, or zeros of their shapes if there is no data."""
    values, named, offset = {}, {}, 0
    numbers = iter(np.frombuffer(sizes, np.int64).tolist())
    for port in ports:
        shape, dtype = [next(numbers) for _ in port["shape"]], TYPES[port["type"]]
        for name, size in zip(port["names"], shape, strict=True):
            assert not name or named.setdefault(name, size) == size, f"`{name}` has two sizes"
        count = math.prod(shape)
        array = np.frombuffer(data, dtype, count, offset) if data else np.zeros(count, dtype)
        values[port["id"]] = array.reshape(shape)
        offset += array.nbytes
    return values


def evaluate(network: dict[str, Any], weights: bytes, sizes: bytes, question: bytes) -> bytes:
    values = read_inputs(network["inputs"], sizes, question.removeprefix(b"run"))
    layers = network["layers"]
    last_reads = {it["id"]: index for index, fields in enumerate(layers) for it in read_by(fields)}
    last_reads |= {port["id"]: len(layers) for port in network["outputs"]}

    def resolve(field: Any) -> Any:
        if not isinstance(field, dict):
            return field
        if "id" in field:
            return widened(values[field["id"]])
        stored = np.frombuffer(weights, TYPES[field["type"]], field["count"], field["offset"])
        return widened(stored) if stored.size else None

    for index, fields in enumerate(layers):
        # An attention is computed whole at its output layer.
        if fields["kind"] == "ATTENTION_INPUT":
            continue
        operands = [] if fields["kind"] == "ATTENTION_OUTPUT" else map(resolve, fields["inputs"])
        layer = Layer(**{key: resolve(field) for key, field in fields.items()})
        is_skipped = not question and layer.kind in SLOW_AND_KEEP_SHAPE
        results = next(operands) if is_skipped else MEANINGS[layer.kind](layer, *operands)
        results = results if isinstance(results, tuple) else (results,)
        for tensor, result in zip(layer.outputs, map(np.asarray, results), strict=True):
            pairs = zip(result.shape, tensor["shape"], strict=True)
            assert all(said in (size, -1) for size, said in pairs), f"{fields} gives {result.shape}"
            values[tensor["id"]] = result.astype(TYPES[tensor["type"]], copy=False)
        for spent in {it["id"] for it in read_by(fields) if last_reads[it["id"]] == index}:
            values.pop(spent, None)
    outputs = (values[port["id"]] for port in network["outputs"])
    return b"".join((it if question else np.array(it.shape, np.int64)).tobytes() for it in outputs)


def main() -> None:
    np.seterr(all="ignore")
    while opening := read_frame():
        if opening != b"same":
            network, weights = json.loads(opening), read_frame()
        sizes, question = read_frame(), read_frame()
        try:
            answer = frame(b"") + evaluate(network, weights, sizes, question)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            answer = frame(f"cannot evaluate: {error!r}".encode())
        sys.stdout.buffer.write(frame(answer))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
