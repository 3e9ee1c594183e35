"""Settings of the C allocator. They cannot be undone, so only the command changes them."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def tune_for_training() -> None:
    # Else each step returns its large tensors to the system, and faults them in anew.
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_TRIM_THRESHOLD, 2**31 - 1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
