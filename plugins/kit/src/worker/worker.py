"""Loads and runs generated programs for Tenon. `process.rs` holds the other end."""

import faulthandler
import fcntl
import importlib
import json
import linecache
import mmap
import os
import signal
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

MAX_MESSAGE = 2000


class Server:
    """Each method answers the request of its name."""

    def __init__(self) -> None:
        self.programs: dict[int, tuple[str, Callable[..., list[Any]], list[Any], list[Any]]] = {}

    def start(self, module: str) -> None:
        importlib.import_module(module)
        # Frameworks install handlers of their own, which do not print Python's stack.
        faulthandler.enable()

    def load(self, id: int, path: str, source: str, weights: str, tensors: dict[str, Any]) -> None:
        import numpy as np

        with open(tensors["path"], "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        inputs = [np.ndarray(buffer=memory, **slot) for slot in tensors["inputs"]]
        outputs = [np.ndarray(buffer=memory, **slot) for slot in tensors["outputs"]]
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        module: dict[str, Any] = {"__name__": Path(path).stem, "__file__": path}
        exec(compile(source, path, "exec"), module)  # noqa: S102
        self.programs[id] = (path, module["load"](Path(weights)), inputs, outputs)

    def run(self, id: int) -> None:
        _, function, inputs, outputs = self.programs[id]
        for output, result in zip(outputs, function(*inputs), strict=True):
            if (result.dtype, result.shape) != (output.dtype, output.shape):
                raise ValueError(
                    f"a result is {result.dtype}{list(result.shape)},"
                    f" not {output.dtype}{list(output.shape)}"
                )
            output[...] = result

    def unload(self, id: int) -> None:
        path, *_ = self.programs.pop(id)
        linecache.cache.pop(path, None)


def die_with_host() -> None:
    """Has the kernel kill this process group when the host's end of standard output closes.

    Unlike a watching thread, this works while native code holds the interpreter's lock.
    """
    lifeline = os.dup(1)
    os.dup2(2, 1)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def describe(error: Exception) -> dict[str, str]:
    """The error's own words, without the frames that TensorFlow and TVM put among them."""
    lines = (line.strip() for line in str(error).splitlines())
    words = " ".join(line for line in lines if line and not line.startswith('File "'))
    message = f"{type(error).__name__}: {words[-MAX_MESSAGE:]}"
    return {"message": message, "stack": traceback.format_exc()}


def main() -> None:
    die_with_host()
    # When time is up: print the stack, then end as SIGALRM does by default.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, chain=True)
    host = socket.socket(fileno=0)
    server = Server()
    for line in host.makefile("rb"):
        seconds, request = json.loads(line)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            getattr(server, request["method"])(**request["arguments"])
            reply = b"null\n"
        except Exception as error:  # noqa: BLE001
            reply = json.dumps(describe(error)).encode() + b"\n"
        signal.setitimer(signal.ITIMER_REAL, 0)
        host.sendall(reply)


if __name__ == "__main__":
    main()
