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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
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
        f',0\n0,"{A}"\n1,{B}\n2,{C}',
        f'id,category,name\n0,fish,"{A}"\n1,food,{B}\n2,mammal,{C}',
        f"{C};2.0\n{A};0E+00\n{B};01",
        f"__background__\n{A}\n{B}\n{C}",
        f"0 background\n1 {A}\n2 {B}\n3 {C}",
        json.dumps({2: C, 0: A, 1: B}),
        json.dumps({C: 2, A: 0, B: 1}),
        json.dumps({"labels": NAMES}, indent=2),
        json.dumps({"id2label": dict(enumerate(NAMES)), "hidden_size": 8}),
        json.dumps({index: [f"n0144076{index}", name] for index, name in enumerate(NAMES)}),
        json.dumps(NAMES).replace("]", ",]"),
        repr(dict(enumerate(NAMES))),
    ],
)
def test_forms(read, text):
    assert read(text) == NAMES


@pytest.mark.parametrize(
    "names",
    [["30 km/h", "50 km/h", "70 km/h"], ["0", "1", "2"], ["[unknown]", "a", "b"], [",", '"', "a"]],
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
        ("a\n\nb", "2 labels, but the model has 3 classes"),
        ("a\nb\nc\nd", "4 labels, but the model has 3 classes"),
        *(("\n".join(NAMES).encode(encoding), "save it as UTF-8") for encoding in ("cp1252", "utf-16")),
        ("a\nb\nc\n".encode("utf-16-le"), r"The first is 'a\\x00'"),
        ("0,cat,pet\n1,cow,farm\n2,elk,wild", "the name could be 'cat' or 'pet'"),
        ("index,mid,name\n0,/m/a,\n1,/m/b,\n2,/m/c,", "the column 'name' has no names"),
        ("index,name\n0,cat\n1,dog", "2 labels"),
        ("name,colour\ncat,red\ndog,blue", "2 labels"),
        ("0,cat\n1,cow\n1,elk", "no gap and no repeat"),
        ("id,name,kind\n0,cat,a\n3,cow,b\n1,elk,c", "no gap and no repeat"),
        ("7,ant\n0,cat\n1,cow\n2,elk", "no gap and no repeat"),
        ("cat,0\ncow,\nelk,2", "no gap and no repeat"),
        ("1 star\n2 stars\n3 stars", "could be indices or in the names"),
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


def test_numbers_that_are_sorted_as_text_may_not_be_indices(read):
    with pytest.raises(minirt.MinirtError, match="could be indices or in the names"):
        read("\n".join(sorted(f"{index} kind{index}" for index in range(11))), 11)


def test_the_lines_of_a_broken_json_file_are_not_names(read):
    with pytest.raises(minirt.MinirtError, match="not valid JSON"):
        read(f"```json\n{json.dumps(NAMES)}\n```", name="labels.json")
