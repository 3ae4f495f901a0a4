import pytest

import minirt
from minirt.backends.cpu import native as backend
from minirt.core.errors import DTypeError, FileError, KernelError, MissingFileError
from minirt.plugins.build import Recipe


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    (tmp_path / "é #1 $x").mkdir()
    monkeypatch.chdir(tmp_path / "é #1 $x")
    return tmp_path / "é #1 $x"


def test_a_build_is_kept_until_something_that_it_read_changes(folder, monkeypatch):
    (folder / "deep").mkdir()
    (folder / "deep" / "inner.h").write_text("#define ANSWER 1\n")
    (folder / "outer.h").write_text('#include "deep/inner.h"\n')
    (folder / "deep" / "part.pxi").write_text("part = 1\n")
    source = 'include "deep/part.pxi"\ncdef extern from "outer.h":\n    int ANSWER\nanswer = ANSWER\n'
    (folder / "my-kernels.pyx").write_text(source, encoding="utf-8-sig", newline="\r\n")
    first = minirt.build("my-kernels.pyx")
    assert first.answer == 1
    with monkeypatch.context() as patch:
        patch.setattr(Recipe, "run", lambda *arguments: pytest.fail("it compiled again"))
        assert minirt.build(folder / "my-kernels.pyx") is first

    (folder / "deep" / "inner.h").write_text("#define ANSWER 2\n")
    assert minirt.build("my-kernels.pyx").answer == 2
    assert Recipe(folder / "my-kernels.pyx").cached_library()
    (folder / "deep" / "part.pxi").write_text("part = 2\n")
    assert not Recipe(folder / "my-kernels.pyx").cached_library()
    assert sorted(path.name for path in folder.iterdir()) == ["deep", "my-kernels.pyx", "outer.h"]


def test_an_include_that_changes_during_the_build_is_not_kept_under_its_new_contents(folder, monkeypatch):
    (folder / "part.pxi").write_text("part = 1\n")
    (folder / "a.pyx").write_text('include "part.pxi"\n')
    run = Recipe.run

    def run_and_edit(recipe, command, work):
        run(recipe, command, work)
        if "cython" in command:
            (folder / "part.pxi").write_text("part = 2\n")

    with monkeypatch.context() as patch:
        patch.setattr(Recipe, "run", run_and_edit)
        with pytest.raises(KernelError, match="changed meanwhile"):
            minirt.build("a.pyx")
    assert minirt.build("a.pyx").part == 2


def test_each_instruction_set_and_version_has_a_build_of_its_own(folder, monkeypatch):
    (folder / "a.pyx").write_text("")
    names = set()
    for instruction_set, version in (("portable", "1"), ("avx2", "1"), ("avx2", "2")):
        monkeypatch.setattr(backend, "instruction_set", instruction_set)
        monkeypatch.setattr("minirt.core.VERSION", version)
        recipe = Recipe(folder / "a.pyx")
        assert ("-mfma" in recipe.compile) == (instruction_set == "avx2")
        names.add(recipe.name)
    assert len(names) == 3
    monkeypatch.setattr("sys.executable", "python3-by-another-name")
    assert Recipe(folder / "a.pyx").name in names


def test_a_mistake_in_the_source_shows_the_compilers_message(folder):
    (folder / "a.pyx").write_text("x = 1\ncdef int f(:\n")
    with pytest.raises(KernelError, match=r"(?s)cannot compile .*a\.pyx:2:"):
        minirt.build("a.pyx")


def test_a_missing_compiler(folder, monkeypatch):
    (folder / "a.pyx").write_text("")
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(KernelError, match="cannot run the C compiler 'no-such-compiler'"):
        minirt.build("a.pyx")


def test_a_cache_that_cannot_be_written(folder, monkeypatch):
    (folder / "a.pyx").write_text("")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "a.pyx"))
    with pytest.raises(FileError, match="XDG_CACHE_HOME"):
        minirt.build("a.pyx")


@pytest.mark.parametrize(("path", "kind"), [("gone.pyx", MissingFileError), ("a.so", KernelError), (3, DTypeError)])
def test_what_is_no_source_file(path, kind):
    with pytest.raises(kind):
        minirt.build(path)
