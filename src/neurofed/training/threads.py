"""Limiting the threads that torch uses for one calling thread's operations."""

import ctypes
from collections.abc import Callable
from functools import cache

import torch

# Both affect only the thread that calls them. A build of torch may lack OpenMP or MKL.
_SETTER_NAMES = ("omp_set_num_threads", "MKL_Set_Num_Threads_Local")


@cache
def _load_setters() -> list[Callable[[int], object]]:
    """Symbols are looked up in torch's extension module and the libraries that it links."""
    library = ctypes.CDLL(torch._C.__file__)
    return [getattr(library, name) for name in _SETTER_NAMES if hasattr(library, name)]


def set_local_thread_count(thread_count: int) -> None:
    """Set torch's intra-op thread count for the current thread only.

    `torch.set_num_threads` would also set the default of every thread that first uses torch later.
    """
    # A thread's first torch call applies that default, which would undo the setters.
    torch.get_num_threads()
    for set_thread_count in _load_setters():
        set_thread_count(thread_count)
