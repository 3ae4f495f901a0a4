import itertools

import numpy as np

from minirt._kernels import extension
from minirt.core.system import ALIGNMENT
from tests.effort import scaled


def plan_arena(uses, sizes):
    return extension("arena").plan_arena(uses, sizes, ALIGNMENT)


def test_buffers_that_live_at_once_never_overlap():
    for seed in range(scaled(200)):
        rng = np.random.default_rng(seed)
        sizes = {slot: int(rng.choice([0, 1, 63, 64, 65, 200, 1000])) for slot in range(14)}
        lives = {slot: sorted(rng.integers(0, 12, 2)) for slot in sizes}
        offsets, size = plan_arena([[b for b in sizes for end in lives[b] if end == time] for time in range(12)], sizes)
        assert all(offsets[b] % ALIGNMENT == 0 and 0 <= offsets[b] <= size - sizes[b] for b in sizes)
        for a, b in itertools.combinations(sizes, 2):
            if max(lives[a][0], lives[b][0]) <= min(lives[a][1], lives[b][1]):
                assert max(offsets[a], offsets[b]) >= min(offsets[a] + sizes[a], offsets[b] + sizes[b]), seed


def test_a_chain_needs_room_for_two():
    assert plan_arena(list(itertools.pairwise(range(9))), dict.fromkeys(range(9), 640))[1] == 2 * 640


def test_no_buffers_need_no_room():
    assert plan_arena([[], []], {}) == ({}, 0)
