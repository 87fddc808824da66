"""Fitting the allocators to a worker's traffic."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_allocators() -> None:
    """Call before threads start."""
    # A batch is tens of thousands of short-lived objects, which would set off the collector all the time.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        # By default each Kafka client's threads get a heap of their own, which keeps its own high-water mark.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 20 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
