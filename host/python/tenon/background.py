"""The threads that `run_async` runs on."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has its own."""
    return ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1, "tenon-async")


def start(work: Callable[[], object]) -> None:
    """Nobody waits for the work, so an exception from it is reported as an uncaught one is."""

    def reporting() -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001
            sys.excepthook(type(error), error, error.__traceback__)

    _pool(os.getpid()).submit(reporting)
