"""Computes networks that simulator.cpp has read back from TensorRT, until its input ends.

A request is three frames: the network as JSON, its weights, and its inputs one after another. The
answer is one frame that holds a frame with a complaint, perhaps empty, and then the outputs.
"""

import json
import math
import sys
from typing import Any

import numpy as np
import sampling  # noqa: F401
import windows  # noqa: F401 - it adds to MEANINGS.
from layers import MEANINGS, TYPES, Array, Layer


def read_frame() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little"))


def frame(contents: bytes) -> bytes:
    return len(contents).to_bytes(8, "little") + contents


def widened(array: Array) -> Array:
    """A 16-bit layer is computed in f32 and rounded once."""
    return array.astype(np.float32) if array.itemsize == 2 else array


def evaluate(network: dict[str, Any], weights: bytes, inputs: bytes) -> bytes:
    values: dict[int, Array] = {}
    offset = 0
    for port in network["inputs"]:
        array = np.frombuffer(inputs, TYPES[port["type"]], math.prod(port["shape"]), offset)
        values[port["id"]] = array.reshape(port["shape"])
        offset += array.nbytes

    def resolve(field: Any) -> Any:
        if not isinstance(field, dict):
            return field
        if "id" in field:
            return widened(values[field["id"]])
        stored = np.frombuffer(weights, TYPES[field["type"]], field["count"], field["offset"])
        return widened(stored) if stored.size else None

    for fields in network["layers"]:
        # An attention is computed whole at its output layer.
        if fields["kind"] == "ATTENTION_INPUT":
            continue
        operands = [] if fields["kind"] == "ATTENTION_OUTPUT" else map(resolve, fields["inputs"])
        layer = Layer(**{key: resolve(field) for key, field in fields.items()})
        results = MEANINGS[layer.kind](layer, *operands)
        results = results if isinstance(results, tuple) else (results,)
        for tensor, result in zip(layer.outputs, map(np.asarray, results), strict=True):
            assert list(result.shape) == tensor["shape"], f"{fields} gives {result.shape}"
            values[tensor["id"]] = result.astype(TYPES[tensor["type"]], copy=False)
    return b"".join(values[port["id"]].tobytes() for port in network["outputs"])


def main() -> None:
    np.seterr(all="ignore")
    while network := read_frame():
        weights, inputs = read_frame(), read_frame()
        try:
            answer = frame(b"") + evaluate(json.loads(network), weights, inputs)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            answer = frame(f"cannot evaluate: {error!r}".encode())
        sys.stdout.buffer.write(frame(answer))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
