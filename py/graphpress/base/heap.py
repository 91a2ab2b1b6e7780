"""Hands freed memory back to the system."""

import ctypes
import gc


def release_freed_memory() -> None:
    """After a session that held a model's weights. Malloc would keep its threads' memory apart."""
    gc.collect(1)
    ctypes.CDLL(None).malloc_trim(0)
