"""Running jobs in parallel."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from .errors import NeurofedError

# Each may hold a whole scan.
MOST_READERS = 8
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def read_ahead[K, R](
    read: Callable[[K], R], items: Iterable[K], threads: int | None = None
) -> Iterator[R]:
    """`map`, with threads working a few items ahead. It is safe where torch or gRPC is running."""
    threads = threads or min(usable_cores(), MOST_READERS)
    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[R]] = deque()
        for item in items:
            begun.append(pool.submit(read, item))
            if len(begun) > threads:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)


def run_jobs[K, R](
    jobs: Iterable[tuple[K, Callable[[], R]]], at_once: int | None = None
) -> Iterator[tuple[K, R | NeurofedError]]:
    """Yield each job's key with its result or fault. A job is taken only when there is room.

    Each has a process of its own, so that a crash costs only that job.
    """
    # The default start method, forkserver, would import the job's modules again for every job, and
    # would need a `__main__` guard in each script that calls the Python API.
    context = multiprocessing.get_context("fork")
    running: dict[Any, tuple[K, BaseProcess]] = {}
    room = at_once or usable_cores()

    def collect() -> tuple[K, R | NeurofedError]:
        pipe: Any = wait(list(running))[0]
        key, process = running[pipe]
        try:
            succeeded, result = pipe.recv()
        except EOFError:
            process.join()
            succeeded, result = False, f"its process crashed, with status {process.exitcode}"
        process.join()
        del running[pipe]
        pipe.close()
        return key, result if succeeded else NeurofedError(result)

    try:
        for key, job in jobs:
            finished = [collect()] if len(running) >= room else []
            pipe, child_end = context.Pipe(duplex=False)
            arguments = (job, child_end, [pipe, *running])
            process = context.Process(target=_work, args=arguments, daemon=True)
            # Until the child has its own handlers, a signal would run our `finally` blocks in it.
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            try:
                process.start()
                running[pipe] = key, process
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
            child_end.close()
            yield from finished
        while running:
            yield collect()
    finally:
        for _, child in running.values():
            child.terminate()
            child.join()


def _work(job: Callable[[], object], pipe: Connection, inherited: list[Connection]) -> None:
    # With a reading end open here, we would block forever on a parent that was killed.
    for reading_end in inherited:
        reading_end.close()
    # The parent takes Ctrl-C and then ends us, by an exit that lets partial files be removed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    try:
        outcome = True, job()
    except (NeurofedError, OSError) as error:
        outcome = False, str(error)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with suppress(BrokenPipeError):
        pipe.send(outcome)
