"""The sizes of this machine's caches. Every block size of the CPU kernels is a share of one of them."""

import re

from minirt.core.errors import ignoring_os_errors
from minirt.dispatch.backend import Caches

USUAL = Caches(l1=32 << 10, l2=512 << 10, l3=4 << 20)  # where the system does not tell
FOLDER = "/sys/devices/system/cpu/cpu0/cache"
# A virtual machine sees the whole L3 cache, but not the cores that it shares it with.
CORES_TO_AN_L3 = 8


def read_caches() -> Caches:
    def read(index: int, name: str) -> bytes:
        with open(f"{FOLDER}/index{index}/{name}", "rb") as file:
            return file.read().strip()

    sizes = {}
    with ignoring_os_errors():
        for index in range(4):
            if read(index, "type") != b"Instruction" and (size := re.fullmatch(rb"([1-9]\d*)K", read(index, "size"))):
                sizes[read(index, "level")] = int(size[1]) << 10
    l1, l2 = sizes.get(b"1", USUAL.l1), sizes.get(b"2", USUAL.l2)
    return Caches(l1, l2, max(2 * l2, min(USUAL.l3, sizes.get(b"3", 1 << 40) // CORES_TO_AN_L3)))


CACHES = read_caches()
