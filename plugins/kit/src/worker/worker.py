"""Loads and runs generated programs for Tenon. `process.rs` holds the other end."""

import faulthandler
import importlib
import json
import linecache
import mmap
import os
import signal
import socket
import struct
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_MESSAGE = 2000
# A message of the crate `tenon-transport` starts with a mark, the number of its blobs, of which a
# worker has none, and the length of its JSON.
HEADER = struct.Struct("<8sQQ")
MARK = b"tenon\0\0\x01"


class Server:
    """Each method answers the request of its name."""

    def __init__(self) -> None:
        self.programs: dict[int, tuple[str, Callable[..., list[Any]]]] = {}
        self.tensors: dict[int, tuple[list[Any], list[Any]]] = {}

    def start(self, module: str) -> None:
        importlib.import_module(module)
        # Frameworks install handlers of their own, which do not print Python's stack.
        faulthandler.enable()

    def load(self, id: int, path: str, source: str, weights: str, device: str | None) -> None:
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        module: dict[str, Any] = {"__name__": Path(path).stem, "__file__": path}
        exec(compile(source, path, "exec"), module)  # noqa: S102
        self.programs[id] = (path, module["load"](Path(weights), *([device] if device else [])))

    def attach(self, id: int, path: str, inputs: list[Any], outputs: list[Any]) -> None:
        import numpy as np

        with open(path, "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        self.tensors[id] = (
            [np.ndarray(buffer=memory, **slot) for slot in inputs],
            [np.ndarray(buffer=memory, **slot) for slot in outputs],
        )

    def run(self, id: int) -> None:
        _, function = self.programs[id]
        inputs, outputs = self.tensors[id]
        for output, result in zip(outputs, function(*inputs), strict=True):
            if (result.dtype, result.shape) != (output.dtype, output.shape):
                raise ValueError(
                    f"a result is {result.dtype}{list(result.shape)},"
                    f" not {output.dtype}{list(output.shape)}"
                )
            output[...] = result

    def unload(self, id: int) -> None:
        path, _ = self.programs.pop(id)
        self.tensors.pop(id, None)
        linecache.cache.pop(path, None)


def requests(host: socket.socket) -> Iterator[Any]:
    """Each request, until the host closes the socket."""
    stream = host.makefile("rb")
    while header := stream.read(HEADER.size):
        _, _, length = HEADER.unpack(header)
        yield json.loads(stream.read(length))


def send(host: socket.socket, reply: object) -> None:
    body = json.dumps(reply).encode()
    host.sendall(HEADER.pack(MARK, 0, len(body)) + body)


def describe(error: Exception) -> dict[str, str]:
    """The error's own words, without the frames that TensorFlow and TVM put among them."""
    lines = (line.strip() for line in str(error).splitlines())
    words = " ".join(line for line in lines if line and not line.startswith('File "'))
    message = f"{type(error).__name__}: {words[-MAX_MESSAGE:]}"
    return {"message": message, "stack": traceback.format_exc()}


def main() -> None:
    # Standard output is the lifeline that ends this process with the host, so a copy stays open.
    os.dup(1)
    os.dup2(2, 1)
    # When time is up: print the stack, then end as SIGALRM does by default.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, chain=True)
    host = socket.socket(fileno=0)
    server = Server()
    for seconds, request in requests(host):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            getattr(server, request["method"])(**request["arguments"])
            failure = None
        except Exception as error:  # noqa: BLE001
            failure = describe(error)
        signal.setitimer(signal.ITIMER_REAL, 0)
        send(host, failure)


if __name__ == "__main__":
    main()
