import json

import pytest

import minirt
from minirt.cli.labels import read_labels

NAMES = ["tench, Tinca tinca", "crème brûlée", "3 toed sloth"]
A, B, C = NAMES


@pytest.fixture
def read(tmp_path):
    def read(contents, class_count=3, name="labels.txt"):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_labels(str(tmp_path / name), class_count)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(read, encoding, newline):
    assert read((newline.join(NAMES) + 3 * newline).encode(encoding)) == NAMES
    assert read(json.dumps(NAMES, ensure_ascii=False).encode(encoding)) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        f"\n {A}\t\n\n{B}\n{C}",
        f"0 {A}\n1\t{B}\n2  {C}",
        f"2: {C}\n0:{A}\n1 : {B}",
        f"1. {A}\n2. {B}\n3. {C}",
        f'index,name\n0,"{A}"\n1,{B}\n2,{C}',
        f'"{A}",,\n{B},,\n{C},,',
        f"n01440764 {A}\nn01443537,{B}\nn01484850\t{C}",
        f"0 n01440764 {A}\n1 n01443537 {B}\n2 n01484850 {C}",
        f'name,index\n{C},2\n"{A}",0\n{B},1',
        f'"{A}";1\n{B};2\n{C};3',
        f'My classes,,\n,,\n,id,name\n,0,"{A}"\n,,\n,1,{B}\n,2,{C}\n,,',
        f'index,mid,display_name\n0,/m/a,"{A}"\n1,/m/b,{B}\n2,/m/c,{C}',
        f'count,name,id\n2,"{A}",0\n1,{B},1\n3,{C},2',
        f'0,n01440764,"{A}",1300\n1,n01443537,{B},7\n2,n01484850,{C},12',
        f"0,{A}\n1,{B}\n2,{C}\n,\n,",
        f'name,colour\n"{A}",red\n{B},blue\n{C},red',
        f'Classes\n,label\n,"{A}"\n,{B}\n,{C}',
        f"__background__\n{A}\n{B}\n{C}",
        f"0 background\n1 {A}\n2 {B}\n3 {C}",
        json.dumps({2: C, 0: A, 1: B}),
        json.dumps({C: 2, A: 0, B: 1}),
        json.dumps({"labels": NAMES}, indent=2),
        json.dumps({"id2label": dict(enumerate(NAMES)), "hidden_size": 8}),
        json.dumps({index: [f"n0144076{index}", name] for index, name in enumerate(NAMES)}),
        json.dumps({"n00000003": C, "n00000001": A, "n00000002": B}),
        repr(dict(enumerate(NAMES))),
    ],
)
def test_forms(read, text):
    assert read(text) == NAMES


@pytest.mark.parametrize(
    "names",
    [["30 km/h", "50 km/h", "70 km/h"], ["0", "1", "2"], ["[unknown]", "a", "b"], ["a", "", "b"], [",", '"', "a"]],
)
def test_names_that_only_look_like_something_else(read, names):
    assert read("\n".join(names)) == names


def test_imagenet_with_and_without_its_background(read):
    names = [f"name {index}" for index in range(1000)]
    assert read("\n".join(names), 1001) == ["background", *names]
    assert read("\n".join(["background", *names]), 1000) == names
    with pytest.raises(minirt.MinirtError, match="1000 labels, but the model has 1001"):
        read("\n".join(["background", *names[:-1]]), 1001)


@pytest.mark.parametrize(
    "contents, message",
    [
        ("", "0 labels, but the model has 3 classes"),
        ("a\nb", "2 labels, but the model has 3 classes. If the model's first class is the background"),
        ("a\nb\nc\nd", "4 labels, but the model has 3 classes"),
        ("\n".join(NAMES).encode("cp1252"), "save it as UTF-8"),
        ("0,cat,pet\n1,cow,farm\n2,elk,wild", "line 1 the name could be 'cat' or 'pet'"),
        ('"tabby\ncat",0\ncow,1\nelk,2', "line 1 has a quoted cell with a line break"),
        ("index,name\n0,\n1,\n2,", "line 2 has no name"),
        ("0,cat\n1,cow\n1,elk", "line 3 has the index 1"),
        ("cat,0\ncow,\nelk,2", "line 2 has no index"),
        ("Animals\ncat\ncow\nelk", "The first is 'Animals'"),
        ('["a",\n"b",\n"c', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('["a", null, "c"]', "a label must be text, got None"),
        ('{"0": "a", "1": "b", "3": "c"}', "no gap"),
        ('{"a": "x", "b": "y", "c": "z"}', "must map indices to names"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(read, contents, message):
    with pytest.raises(minirt.MinirtError, match=f"labels.txt: .*{message}"):
        read(contents)


def test_a_header_does_not_stand_in_for_a_missing_row(read):
    with pytest.raises(minirt.MinirtError, match=r"(?s)2.*3|3.*2"):
        read("index,name\n0,cat\n1,dog")


def test_numbers_that_tell_names_apart_stay(read, capsys):
    names = sorted(f"{count} fingers" for count in range(1, 11))
    assert read("\n".join(names), 10) == names
    assert "part of the name" in capsys.readouterr().err
    with pytest.raises(minirt.MinirtError, match="10 before 2"):
        read("\n".join(sorted(f"{index} kind{index}" for index in range(11))), 11)
