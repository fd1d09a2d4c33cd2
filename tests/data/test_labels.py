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
    "pandas.csv": table(",label,image_path", "{3},{1},./images/{0}"),
    "pandas breeds.csv": table(",image,breed", "{3},{0},{1}"),
    "pandas twice.csv": table("Unnamed: 0,image,breed", "{3},{0},{1}"),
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


@pytest.mark.parametrize("train", ["train/", ""])
@pytest.mark.parametrize(("name", "split"), [("test.csv", "test"), ("val.csv", "val")])
def test_a_lone_file_is_the_split_it_names_beside_class_folders(read, train, name, split):
    rows = "".join(f"images/{n}.png,{'ab'[n % 2]}\n" for n in range(6))
    data = read(pictures(f"{train}a", f"{train}b", "images") | {name: "file,label\n" + rows})
    assert (sum(data.counts), data.warnings) == (18, "")
    assert {path for path in data.split_of if data.split_of[path] == split} == {*pictures("images")}


def test_split_folders_that_no_file_lists_are_class_folders(read):
    files = pictures("train", each=12) | pictures("val/a", "val/b", "test/a", "test/b", "extra/a")
    data = read(files | pictures("unlabeled_pool") | {"train.csv": numbered(12)})
    assert (data.counts, data.label_of["test/b/0.png"]) == ((12, 12, 12, 6), "b")
    assert "lists were left out: extra/a/0.png" in data.warnings


def test_a_test_folder_in_batches_gives_no_classes(read):
    data = read(pictures("train", "test/part1", "test/part2") | {"train.csv": numbered()})
    assert (data.classes, data.counts) == (["a", "b"], (4, 2, 0, 0))


@pytest.mark.parametrize(
    ("column", "train", "held", "counts"),
    [
        ("data set", "train", "test", (10, 2, 4, 0)),
        ("is_valid", "False", "True", (12, 4, 0, 0)),
        ("is test", "0", "1", (10, 2, 4, 0)),
    ],
)
@pytest.mark.parametrize("label", ["label", "breed"])
def test_a_split_column_is_known_by_its_values(read, label, column, train, held, counts):
    rows = (f"{n}.png,{n % 2},{held if n < 4 else train}" for n in range(16))
    data = read(flat(f"file,{label},{column}", *rows))
    assert (data.counts, data.warnings) == (counts, "")
    assert data.split_of["0.png"] != "train"


@pytest.mark.parametrize("column", ["group", "subject_id", "Patient No"])
def test_a_class_in_one_group_stays_in_train_and_is_named(read, column):
    rows = (f"{n}.png,{'rare' if n < 6 else 'ok'},{n // 6}" for n in range(24))
    data = read(flat(f"file,label,{column}", *rows))
    assert data.summary.class_counts == [12, 6]
    assert "no image in val" in data.warnings
    assert data.warnings.endswith(": rare")


def test_unused_columns_are_named(read):
    text = table("file,part,label,notes", '{0},{3},{1},"one, two\nthree"')
    data = read(IMAGES | {"set/labels.csv": text})
    assert data.classes == sorted(LABELS)
    assert all(said in data.warnings for said in ("`split`", "`group`", "labels.csv (part, notes)"))


def test_a_refusal_lists_the_columns_of_a_table_that_was_not_used(refusal):
    error = refusal(IMAGES | {"set/train.csv": table("image,species,by", "{0},{1},me")})
    assert "set/train.csv (columns: image, species, by)" in error.message


@pytest.mark.parametrize("name", ["labels.csv", "folds.csv"])
@pytest.mark.parametrize("labels_file", [False, True])
def test_a_table_without_labels_gives_splits_and_groups(read, name, labels_file):
    files = pictures("a", "b", each=12)
    rows = [f"{c}/{n}.png,{'test' if n < 3 else ''},{c}{n // 3}" for c in "ab" for n in range(12)]
    tables = {name: "\n".join(["file,split,group", *rows])}
    if labels_file:
        tables["train.csv"] = "\n".join(["file,label", *(f"{path},{path[0]}" for path in files)])
    data = read(files | tables)
    assert (data.classes, data.counts, data.warnings) == (["a", "b"], (12, 6, 6, 0), "")
    assert all(
        data.split_of[f"a/{n}.png"] == data.split_of[f"a/{n - n % 3}.png"] for n in range(12)
    )


def test_a_table_that_moves_test_images_to_train_says_so(read):
    files = pictures("train/a", "train/b", "test/a", "test/b")
    data = read(files | {"folds.csv": "file,split\ntest/a/0.png,train\n"})
    assert data.counts[2] == 11
    assert data.warnings.endswith("says: test/a/0.png")


@pytest.mark.parametrize(("labels", "doubted"), [(["-1", "1"], False), (["-1", "0", "1"], True)])
def test_minus_one_is_doubted_unless_it_is_one_of_two_classes(read, labels, doubted):
    data = read(flat("file,label", *(f"{n}.png,{label}" for n, label in enumerate(labels * 6))))
    assert data.classes == labels
    assert data.warnings.endswith("if it does): -1") if doubted else not data.warnings


def test_whole_numbers_are_one_class_with_or_without_a_point(read):
    tables = {"train.csv": numbered(labels=["0.0", "1.0"]), "val.csv": numbered(labels="01")}
    data = read(pictures("train", "val") | tables)
    assert (data.classes, data.label_of["val/1.png"]) == (["0.0", "1.0"], "1.0")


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
        ("labels.json", '["cat", "dog"]'),
        ("labels.json", '{"0": "cat", "1": "dog", "2": "ant"}'),
        ("labels.json", '{\n"0": ["n1", "cat"],\n"1": ["n2", "dog"]\n}'),
        ("predictions.csv", "file,label\ncat/0.png,dog\ndog/0.png,dog\n"),
        ("results.csv", "file,label,score\ncat/0.png,dog,1\ndog/0.png,cat,1\n"),
    ],
)
def test_other_tables_leave_class_folders_alone(read, name, text):
    data = read(pictures("cat", "dog") | {name: text})
    assert (data.classes, data.counts) == (["cat", "dog"], (10, 2, 0, 0))
    assert data.label_of["cat/0.png"] == "cat"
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
        ("labels.json", '[{"file": "a/0.png", "label": "x"}]', "line 1 is not a JSON"),
        ("list.csv", "file,label\nother.png,x\n", "names none of the images"),
        ("labels.jsonl", '{"file": "a/0.png", "label": ["x", "y"]}', "several labels"),
        ("labels.jsonl", '{"file": "a/0.png", "label": "x"}\n{"file"', "line 2 is not a JSON"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(refusal, name, text, said):
    error = refusal(pictures("a", "b") | {name: text})
    assert error.code == "bad_labels"
    assert said in error.message
