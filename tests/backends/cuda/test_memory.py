"""The memory pools."""

import pytest

from minirt.backends.cuda import memory
from minirt.backends.cuda.gpu import gpu_named


def test_rounding_up_wastes_at_most_an_eighth():
    for nbytes in (0, 1, 511, 512, 513, *(base**7 + offset for base in range(4, 20) for offset in (-1, 0, 1))):
        size = memory.size_class(nbytes)
        assert nbytes <= size <= max(nbytes + memory.SMALLEST, nbytes * 9 / 8)
        assert size % memory.SMALLEST == 0


@pytest.mark.parametrize("kind", ["memory", "staging"])
def test_a_pool_reuses_blocks_and_levels_off_over_many_sizes(device, kind, monkeypatch):
    monkeypatch.setattr(memory, "MOST_IDLE", 1 << 20)
    gpu = gpu_named(device)
    pool = getattr(gpu, kind)
    with gpu:
        first = pool.take(1000)
        assert pool.take(1000).memory is not first.memory
        reused, before = first.memory, pool.bytes_held
        del first
        assert pool.take(1000).memory is reused
        sizes = {pool.take(int(1.1**power * 2**20)).nbytes for power in range(40)}
        assert pool.bytes_held <= 2 * (before + max(sizes)) < 2 * before + sum(sizes) / 2
