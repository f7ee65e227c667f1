"""Records a session's runs, and writes them as ONNX Runtime does: in Chrome's trace format."""

import json
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypedDict

from .providers import provider_of

# ONNX Runtime's limit too.
MAX_EVENTS = 1_000_000


class Kernel(TypedDict):
    backend: str
    kernel: str
    node: str
    op: str
    nanoseconds: int


class Profiler:
    """Its file is made at once, so that a path which cannot be written fails before any run."""

    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter_ns()
        self._events: list[dict[str, Any]] = []
        self._process = os.getpid()
        self._name = _new_file(prefix)
        self._path = os.path.abspath(self._name)

    @contextmanager
    def span(self, name: str) -> Iterator[list[Kernel]]:
        """Times a step of the session. The kernels that are put in the list lie end to end."""
        kernels: list[Kernel] = []
        start = now = time.perf_counter_ns()
        yield kernels
        end = time.perf_counter_ns()
        for it in kernels:
            backend = "cpu" if it["backend"] == "reference" else it["backend"]
            details = {"op_name": it["op"], "provider": provider_of(backend)}
            details |= {"backend": it["backend"], "kernel": it["kernel"]}
            self._add("Node", f"{it['node']}_kernel_time", now, it["nanoseconds"], details)
            now += it["nanoseconds"]
        self._add("Session", name, start, end - start, {})

    def _add(self, kind: str, name: str, start: int, length: int, details: dict[str, str]) -> None:
        if len(self._events) >= MAX_EVENTS:
            warnings.warn(f"a profile holds only its first {MAX_EVENTS} events", stacklevel=1)
            return
        event = {"cat": kind, "pid": self._process, "tid": threading.get_native_id()}
        event |= {"dur": length // 1000, "ts": (start - self._origin) // 1000}
        self._events.append(event | {"ph": "X", "name": name, "args": details})

    def write(self) -> str:
        """Gives the file's name. A forked child leaves the file to its parent, and gives none."""
        if os.getpid() != self._process:
            return ""
        with open(self._path, "w") as file:
            file.write("[\n" + ",\n".join(map(json.dumps, list(self._events))) + "\n]\n")
        return self._name


def _new_file(prefix: str) -> str:
    """An empty profile, named by the time. It replaces no other session's."""
    while True:
        name = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')[:-3]}.json"
        try:
            with open(name, "x") as file:
                file.write("[]\n")
            return name
        except FileExistsError:
            time.sleep(0.001)
