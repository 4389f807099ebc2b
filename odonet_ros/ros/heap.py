"""Returning freed heap memory to the operating system."""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_free_memory() -> None:
    """Release the heap's free pages.

    glibc shrinks a heap only from its end. Buffered images lie between longer-lived allocations,
    so the pages of the largest ones ever buffered would otherwise remain resident.
    """
    if _malloc_trim:
        _malloc_trim(0)
