"""Memory that suits a kernel."""

import mmap

import numpy as np

from minirt.core.errors import OutOfMemoryError, ignoring_os_errors

ALIGNMENT = 64  # a cache line, and the widest vector
HUGE_PAGE = 2 << 20


def allocate(nbytes: int) -> np.ndarray:
    """Zeroed, aligned bytes. Large blocks ask for huge pages, which spare the TLB and fill the caches evenly."""
    huge = nbytes >= HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE")
    try:
        if huge:
            pages = mmap.mmap(-1, (nbytes // HUGE_PAGE + 2) * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
            block = np.frombuffer(pages, np.uint8)
        else:
            block = np.zeros(nbytes + ALIGNMENT, np.uint8)
    except TimeoutError:
        raise
    except (MemoryError, OSError, OverflowError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes") from None
    start = -block.ctypes.data % (HUGE_PAGE if huge else ALIGNMENT)
    if huge:
        with ignoring_os_errors():  # Linux can be built without them
            pages.madvise(mmap.MADV_HUGEPAGE, start, round(nbytes / HUGE_PAGE) * HUGE_PAGE)
    return block[start : start + nbytes]
