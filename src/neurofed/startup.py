"""Settings of the interpreter and the allocator that save a long-running process time."""

import atexit
import ctypes
import gc
import os
import platform
import sys

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
# glibc's names for `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
_MEGABYTE = 2**20


def calm_garbage_collector() -> None:
    """Imports make millions of objects that live until exit. Walking them finds nothing."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.unregister(_skip_final_collection)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Save about a second at exit once torch is imported, by leaving objects to the kernel.

    Triton's nanobind would report those objects as leaks on file descriptor 2, after the command's
    result. So that descriptor is discarded, while `sys.stderr` keeps its destination.
    """
    gc.freeze()
    sys.stderr.flush()
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def keep_freed_memory(*, all_of_it: bool = False, one_heap: bool = False) -> None:
    """Memory that went back to the system costs a page fault for every 4 kB that is used again.

    Messages and batches are freed and made again all the time. Only training a whole backbone
    gains from `all_of_it`, which never lets the process shrink. With `one_heap`, many threads
    keep no more than one does.
    """
    settings = {_MMAP_THRESHOLD: 32 * _MEGABYTE, _TRIM_THRESHOLD: 256 * _MEGABYTE}
    if all_of_it:
        settings |= {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
    if one_heap:
        settings[_ARENA_MAX] = 1
    if platform.libc_ver()[0] == "glibc":
        for setting in settings.items():
            ctypes.CDLL(None).mallopt(*setting)
