"""Memory that suits vector code: aligned to cache lines and, when large, on huge pages."""

import contextlib
import ctypes
import math
import mmap
import sys

import numpy as np

CACHE_LINE = 64
ALIGNED_RESULT_BYTES = 16 << 10  # Smaller results gain less from alignment than it costs to arrange.
_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def _aligned_part(block: np.ndarray, alignment: int, nbytes: int) -> np.ndarray:
    start = -address(block) % alignment
    return block[start : start + nbytes]


def allocate(nbytes: int) -> np.ndarray:
    """Zeroed bytes for long-lived use, such as a workspace."""
    if sys.platform != "linux" or nbytes < _HUGE_PAGE // 4:
        return _aligned_part(np.zeros(nbytes + CACHE_LINE, np.uint8), CACHE_LINE, nbytes)
    # The default mapping is shared, which would make a forked child write into its parent's workspace.
    pages = mmap.mmap(-1, nbytes + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return _aligned_part(np.frombuffer(pages, np.uint8), _HUGE_PAGE, nbytes)


def new_result(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < ALIGNED_RESULT_BYTES:
        return np.empty(shape, dtype)
    return _aligned_part(np.empty(nbytes + CACHE_LINE, np.uint8), CACHE_LINE, nbytes).view(dtype).reshape(shape)


def move_to_huge_pages(start: int, nbytes: int) -> None:
    """Ask Linux to gather memory that is already filled into huge pages. It is free to decline."""
    first, last = start + -start % _HUGE_PAGE, (start + nbytes) // _HUGE_PAGE * _HUGE_PAGE
    if sys.platform == "linux" and first < last:
        for advice in (mmap.MADV_HUGEPAGE, _MADV_COLLAPSE):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(last - first), advice)
