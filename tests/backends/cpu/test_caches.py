import pytest

from minirt.backends.cpu import caches
from minirt.dispatch.backend import Caches


@pytest.mark.parametrize(
    "listed, expected",
    [
        ([], caches.USUAL),
        (
            ["1 Data 48K", "1 Instruction 32K", "2 Unified 1024K", "3 Unified 307200K"],
            Caches(48 << 10, 1 << 20, 4 << 20),
        ),
        (["1 Data 32K", "2 Unified 256K", "3 Unified 8192K"], Caches(32 << 10, 256 << 10, 1 << 20)),
        (["1 Data 0K", "2 Unified unknown"], caches.USUAL),
    ],
)
def test_the_sizes_are_the_systems_where_it_tells_them(tmp_path, monkeypatch, listed, expected):
    monkeypatch.setattr(caches, "FOLDER", tmp_path)
    for index, cache in enumerate(listed):
        (tmp_path / f"index{index}").mkdir()
        for name, text in zip(("level", "type", "size"), cache.split(), strict=True):
            (tmp_path / f"index{index}" / name).write_text(f"{text}\n")
    assert caches.read_caches() == expected
