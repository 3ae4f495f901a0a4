import itertools

import numpy as np

from minirt.compiler.arena import plan_arena
from minirt.core.allocation import ALIGNMENT
from minirt.dispatch.steps import Buffer
from tests.effort import scaled


def test_buffers_that_live_at_once_never_overlap():
    for seed in range(scaled(200)):
        rng = np.random.default_rng(seed)
        buffers = [Buffer(slot, int(rng.choice([0, 1, 63, 64, 65, 200, 1000]))) for slot in range(14)]
        lives = {buffer: sorted(rng.integers(0, 12, 2)) for buffer in buffers}
        offsets, size = plan_arena([[b for b in buffers for end in lives[b] if end == time] for time in range(12)])
        assert all(offsets[b] % ALIGNMENT == 0 and 0 <= offsets[b] <= size - b.nbytes for b in buffers)
        for a, b in itertools.combinations(buffers, 2):
            if max(lives[a][0], lives[b][0]) <= min(lives[a][1], lives[b][1]):
                assert max(offsets[a], offsets[b]) >= min(offsets[a] + a.nbytes, offsets[b] + b.nbytes), seed


def test_a_chain_needs_room_for_two():
    buffers = [Buffer(slot, 640) for slot in range(9)]
    assert plan_arena(list(itertools.pairwise(buffers)))[1] == 2 * 640


def test_no_buffers_need_no_room():
    assert plan_arena([[], []]) == ({}, 0)
