import json
import unicodedata

import pytest

from tests.support.ingested import picture, pictures

LABELS = ["café", "007", "NA", "crème brûlée"]
ROWS = [(f"photo {n}.png", LABELS[n % 4]) for n in range(24)]
IMAGES = {f"set/images/{name}": picture(name) for name, _ in ROWS}


def table(header="file,label", row="images/{0},{1}", end="\n"):
    lines = [row.format(name, label, name[:-4], n) for n, (name, label) in enumerate(ROWS)]
    return end.join([header, *lines, ""])


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


SAVED = {
    "clean.csv": table(),
    "semicolons.csv": table("file;label", "images/{0};{1}"),
    "tabs.tsv": table("file\tlabel", "images/{0}\t{1}"),
    "windows.csv": table(end="\r\n").encode("utf-8-sig"),
    "old mac.csv": table(end="\r"),
    "unicode text.csv": table("file\tlabel", "{0}\t{1}").encode("utf-16"),
    "excel.CSV": table("sep=;\nFile Name;Class;;", "{0};{1};;"),
    "title.csv": table("Labels,\nExported in May, by hand\n\n,\nFILE,LABEL"),
    "empty rows.csv": table(end="\n,\n\n"),
    "spaces.csv": table(" file , label ", ' images/{0} , "{1}"\u00a0'),
    "decomposed.csv": unicodedata.normalize("NFD", table()),
    "pandas.csv": table(",label,notes,image_path", '{3},{1},"one, two\nthree",./images/{0}'),
    "no header.csv": table(""),
    "other language.csv": table("Bild;Sorte", "{0};{1}"),
    "no extension.csv": table("id,label", "{2},{1}"),
    "backslashes.csv": table(row="IMAGES\\{0},{1}"),
    "absolute.csv": table(row="C:\\Users\\me\\set\\images\\{0},{1}"),
    "joined.csv": table() + "\ufeff" + table(),
    "metadata.jsonl": json_lines({"file_name": f"images/{n}", "label": c} for n, c in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_labels_file_as_people_save_it(read, name):
    data = read(IMAGES | {f"set/{name}": SAVED[name]})
    assert data.label_of == {f"set/images/{name}": label for name, label in ROWS}
    assert (data.classes, data.warnings) == (sorted(LABELS), "")


def test_a_legacy_encoding_is_read_and_pointed_out(read):
    data = read(IMAGES | {"set/labels.csv": table().encode("cp1252")})
    assert data.classes == sorted(LABELS)
    assert "not UTF-8" in data.warnings


def test_an_accent_far_into_the_file_is_read(read):
    text = table("file,label\n" + ",\n" * 120_000)
    assert read(IMAGES | {"set/labels.csv": text}).classes == sorted(LABELS)


def flat(*lines):
    return pictures("", each=len(lines) - 1) | {"labels.csv": "\n".join(lines)}


def test_json_values_stay_as_written(read):
    values = ["1", "1.50", "true", '"007"', '["one"]', "null", "1"]
    text = "".join(f'{{"id": {n}, "Label": {value}}}\n' for n, value in enumerate(values))
    data = read(pictures("", each=7) | {"labels.jsonl": text})
    assert [data.label_of[f"{n}.png"] for n in range(6)] == [
        "1",
        "1.50",
        "true",
        "007",
        "one",
        None,
    ]


def test_typed_letter_case_is_one_class_except_for_letters(read):
    labels = ["cat", "Cat", "cat", "a", "A"]
    data = read(flat("file,label", *(f"{n}.png,{label}" for n, label in enumerate(labels))))
    assert data.classes == ["A", "a", "cat"]


def test_the_split_column(read):
    rows = [
        "a,Train,p",
        "b,,q",
        "a,VALIDATION,p",
        "b,testing,",
        "a,unlabeled,",
        ",train,",
        ",test,",
    ]
    data = read(flat("file,label,split,group", *(f"{n}.png,{row}" for n, row in enumerate(rows))))
    splits = ["train", "train", "val", "test", "unlabelled", "unlabelled", None]
    assert [data.split_of.get(f"{n}.png") for n in range(7)] == splits
    assert data.label_of["4.png"] is None
    assert all(said in data.warnings for said in ("5.png", "6.png", "chosen for it): p"))


def numbered(count=6, labels="ab"):
    return "id,label\n" + "".join(f"{n},{labels[n % 2]}\n" for n in range(count))


def test_a_file_for_each_split(read):
    files = pictures("train", "test", "unlabelled")
    data = read(files | {"train.csv": numbered(), "test.csv": numbered(labels="ba")})
    assert data.counts == (4, 2, 6, 6)
    assert (data.label_of["train/0.png"], data.label_of["test/0.png"]) == ("a", "b")


def test_a_file_in_each_split_folder(read):
    files = pictures("train", "val") | {"train/m.csv": numbered(), "val/m.csv": numbered()}
    assert read(files).counts == (6, 6, 0, 0)


def test_a_competitions_test_images_get_no_label(read):
    files = pictures("train", "test") | {"test/6.png": picture(6), "train/5.png": b"junk"}
    data = read(files | {"train.csv": numbered(7), "sample_submission.csv": numbered()})
    assert sorted(data.label_of) == [f"train/{n}.png" for n in range(5)]
    assert all(said in data.warnings for said in ("train/5.png", "line 8", "test/0.png"))


def test_class_folders_for_train_and_a_file_for_test(read):
    files = pictures("Train/a", "Train/b", "Test") | {"Test.csv": numbered()}
    assert read(files).counts == (10, 2, 6, 0)


def test_a_wrapper_named_like_a_split_is_none(read):
    files = pictures("test_data") | {"test_data/test.csv": numbered()}
    assert read(files).counts == (4, 2, 0, 0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("credits.csv", "file,author\ncat/0.png,x\ndog/0.png,y\n"),
        ("classes.csv", "id,label\n0,cat\n1,dog\n"),
        ("labels.txt", "0 cat\n1 dog\n"),
        ("log.jsonl", "not json"),
    ],
)
def test_other_tables_leave_class_folders_alone(read, name, text):
    data = read(pictures("cat", "dog") | {name: text})
    assert (data.classes, data.counts) == (["cat", "dog"], (10, 2, 0, 0))
    assert name in data.warnings


def test_the_file_wins_over_folders_and_says_so(read):
    files = pictures("cat", "dog")
    rows = "".join(f"{name},{'dog' if name == 'cat/0.png' else name[:3]}\n" for name in files)
    data = read(files | {"labels.csv": "file,label\n" + rows})
    assert data.label_of["cat/0.png"] == "dog"
    assert "gives: cat/0.png" in data.warnings


def test_rows_and_images_that_do_not_pair_up_are_named(read):
    text = table() + "images/gone.png,NA\nimages/photo 0.png,NA\n"
    data = read(IMAGES | {"set/labels.csv": text, "set/images/extra.png": picture(0)})
    assert sum(data.counts) == len(ROWS) - 1
    for said in ("gone.png (set/labels.csv line 26)", "images/photo 0.png", "images/extra.png"):
        assert said in data.warnings


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("labels.csv", "file,label,split\na/0.png,x,later\n", "line 2 has the split 'later'"),
        ("labels.csv", "file,label\n0.png,x\n", "line 2 may mean any of a/0.png, b/0.png"),
        ("labels.csv", "file,label\na/0.png,red, ripe\n", "line 2 has more cells"),
        ("labels.csv", 'file,label\na/0.png,"x\na/1.png,y\n', "open quote"),
        ("labels.csv", "file,label,Label\na/0.png,x,y\n", "two columns named label"),
        ("labels.csv", "file,cat,dog\na/0.png,0,1\n", "no column called label"),
        ("list.csv", "file,label\nother.png,x\n", "names none of the images"),
        ("labels.jsonl", '{"file": "a/0.png", "label": ["x", "y"]}', "several labels"),
        ("labels.jsonl", '{"file": "a/0.png", "label": "x"}\n{"file"', "line 2 is not a JSON"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(refusal, name, text, said):
    error = refusal(pictures("a", "b") | {name: text})
    assert error.code == "bad_labels"
    assert said in error.message
