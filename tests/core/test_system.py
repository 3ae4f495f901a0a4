import os
from types import SimpleNamespace

import pytest

from minirt.core import system
from minirt.core.system import Caches
from tests.systems import linux_only

V1 = "4:memory:/job\n1:cpu,cpuacct:/job\n"


@pytest.mark.parametrize(
    "memberships, files, cores",
    [
        (None, {}, 8),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 8),
        ("0::/slice/job\n", {"slice/job/cpu.max": "50000 100000\n"}, 1),
        ("0::/slice/job\n", {"slice/job/cpu.max": "400000 100000\n", "slice/cpu.max": "200000 100000\n"}, 2),
        ("0::/slice/job\n", {"slice/other/cpu.max": "100000 100000\n"}, 8),
        (V1, {"cpu/job/cpu.cfs_quota_us": "200000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
@linux_only
def test_affinity_and_quotas_bound_the_threads(tmp_path, monkeypatch, memberships, files, cores):
    for name, text in (files | ({"memberships": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    assert [system.thread_count(wanted) for wanted in (None, 32, 2)] == [cores, cores, min(cores, 2)]


@pytest.mark.parametrize(
    "listed, expected",
    [
        ([], Caches()),
        (
            ["1 Data 48K", "1 Instruction 32K", "2 Unified 1024K", "3 Unified 307200K"],
            Caches(48 << 10, 1 << 20, 4 << 20),
        ),
        (["1 Data 32K", "2 Unified 256K", "3 Unified 8192K"], Caches(32 << 10, 256 << 10, 1 << 20)),
        (["1 Data 0K", "2 Unified unknown"], Caches()),
    ],
)
@linux_only
def test_the_sizes_are_the_systems_where_it_tells_them(tmp_path, monkeypatch, listed, expected):
    monkeypatch.setattr(system, "CACHE_FOLDER", tmp_path)
    for index, cache in enumerate(listed):
        (tmp_path / f"index{index}").mkdir()
        for name, text in zip(("level", "type", "size"), cache.split(), strict=True):
            (tmp_path / f"index{index}" / name).write_text(f"{text}\n")
    assert system.read_caches() == expected


@pytest.mark.parametrize(
    "known, cores, caches",
    [
        (
            {"perflevel0.logicalcpu": 6, "perflevel0.l1dcachesize": 128 << 10, "perflevel0.l2cachesize": 12 << 20}
            | {"perflevel0.cpusperl2": 6, "l1dcachesize": 64 << 10, "l2cachesize": 4 << 20},
            6,
            Caches(128 << 10, 2 << 20, 4 << 20),
        ),
        (
            {"l1dcachesize": 32 << 10, "l2cachesize": 256 << 10, "l3cachesize": 8 << 20},
            10,
            Caches(l2=256 << 10, l3=1 << 20),
        ),
    ],
    ids=["Apple", "Intel"],
)
def test_a_mac_is_asked_for_its_performance_cores(monkeypatch, known, cores, caches):
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(system, "sysctl", lambda name: known.get(name.removeprefix("hw."), 0))
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    assert (system.usable_cores(), system.read_caches()) == (cores, caches)


def test_this_system_gives_sensible_figures():
    caches = system.read_caches()
    assert 16 << 10 <= caches.l1 <= 256 << 10 and caches.l1 < caches.l2 < caches.l3 < system.machine_memory()
    assert 1 <= system.usable_cores() <= os.cpu_count()
