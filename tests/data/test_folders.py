import unicodedata

import pytest

from tests.support.ingested import picture, pictures


def within(*splits, classes=("cat", "dog")):
    return pictures(*(f"{split}/{name}" for split in splits for name in classes))


@pytest.mark.parametrize(
    "splits",
    [
        ("train", "val", "test"),
        ("pets/v2/Training", "pets/v2/Validation", "pets/v2/TESTING"),
        ("train_set/train_set", "dev", "test_set/test_set"),
        ("train2017", "valid", "Test Images"),
        ("training", "validation", "evaluation"),
        ("pets_train", "pets_val", "pets_test"),
        ("test/train", "test/val", "test/test"),
    ],
)
def test_split_folders_in_any_usual_spelling(read, splits):
    data = read(within(*splits))
    assert (data.classes, data.warnings, data.summary.made_splits) == (["cat", "dog"], "", [])
    for folder, split in zip(splits, ("train", "val", "test"), strict=True):
        assert data.split_of[f"{folder}/dog/0.png"] == split
        assert data.label_of[f"{folder}/dog/0.png"] == "dog"


@pytest.mark.parametrize(
    ("folders", "classes", "counts"),
    [
        ("cat dog", "cat dog", (10, 2, 0, 0)),
        ("a/b/cat a/b/dog", "cat dog", (10, 2, 0, 0)),
        ("test/cat test/dog", "cat dog", (10, 2, 0, 0)),
        ("cat/images dog/images", "cat dog", (10, 2, 0, 0)),
        ("train/cat train/dog test/cat test/dog", "cat dog", (10, 2, 12, 0)),
        ("train/pets/cat train/pets/dog val/cat val/dog", "cat dog", (12, 12, 0, 0)),
        ("cat/train cat/test dog/train dog/test", "cat dog", (10, 2, 12, 0)),
        ("cat dog test/cat test/dog", "cat dog", (10, 2, 12, 0)),
        ("cat dog Unlabeled", "cat dog", (10, 2, 0, 6)),
        ("cat dog un-labelled_images/a un-labelled_images/b", "cat dog", (10, 2, 0, 12)),
        ("train/cat train/dog train/unlabelled", "cat dog", (10, 2, 0, 6)),
        ("labelled/train/cat labelled/train/dog unlabelled", "cat dog", (10, 2, 0, 6)),
        ("train/train train/car val/train val/car", "car train", (12, 12, 0, 0)),
        ("bullet_train test_tube", "bullet_train test_tube", (10, 2, 0, 0)),
    ],
)
def test_layouts(read, folders, classes, counts):
    data = read(pictures(*folders.split()))
    assert (data.classes, data.counts, data.warnings) == (classes.split(), counts, "")


@pytest.mark.parametrize(
    ("folders", "classes", "counts", "named"),
    [
        ("car train", "car train", (10, 2, 0, 0), "groups of them: train"),
        ("car test train", "car test train", (15, 3, 0, 0), "groups of them: test, train"),
        ("invalid valid", "invalid valid", (10, 2, 0, 0), "groups of them: valid"),
        ("rail/train road/bus road/car", "bus car train", (15, 3, 0, 0), "rail/train"),
        ("car/suv car/van train/a train/b", "a b suv van", (20, 4, 0, 0), "groups of them: train"),
        ("fig/ok pear/ok pear/rot", "fig/ok pear/ok rot", (15, 3, 0, 0), "fig/ok, pear/ok"),
        ("cat cat/more dog", "cat dog more", (15, 3, 0, 0), "as another: cat"),
        ("w w/cat w/dog", "cat dog", (10, 2, 0, 0), "w/0.png"),
        ("train/cat train/dog extra/cat", "cat dog", (10, 2, 0, 0), "extra/cat/0.png"),
        ("train/cat train/dog val/cat samples", "cat dog", (12, 6, 0, 0), "samples/0.png"),
        ("train/cat train/dog test", "cat dog", (10, 2, 0, 0), "test/0.png"),
        ("train/cat train/dog val", "cat dog", (10, 2, 0, 0), "val/0.png"),
        ("train/cat train/dog test/unknown", "cat dog", (10, 2, 0, 0), "test/unknown/0.png"),
        ("train/cat train/dog val/dog val/ant", "ant cat dog", (12, 12, 0, 0), "learnt: ant"),
        ("train/Cat train/dog val/cat val/DOG", "Cat dog", (12, 12, 0, 0), "Cat / cat"),
        ("train1/a train2/a train2/b", "a b", (15, 3, 0, 0), "train1 (train), train2 (train)"),
        ("fruit/apple/gala fruit/kiwi milk", "gala kiwi milk", (15, 3, 0, 0), "fruit, fruit/apple"),
        ("ill/p1 ill/p2 well/p3", "p1 p2 p3", (15, 3, 0, 0), "add a labels file): ill, well"),
        ("train/a/s1 train/a/s2 train/b/s3 val/a/s4", "a b", (18, 6, 0, 0), "the classes: a, b"),
        ("train/a/p/1 train/b/q/2 val/a/r/3 val/b", "a b", (12, 12, 0, 0), "the classes: a, b"),
        ("train/a train/b misc screenshots", "a b", (10, 2, 0, 0), "left out: misc/0.png"),
        ("train/a train/b misc docs/figures", "a b", (10, 2, 0, 0), "left out: docs/figures/0"),
        ("a b extra_unlabeled", "a b", (10, 2, 0, 6), "is a class): extra_unlabeled"),
        ("train/a train/b unlabeled_pool", "a b", (10, 2, 0, 6), "is a class): unlabeled_pool"),
        ("train/Sea-Lion train/b val/sea_lion", "Sea-Lion b", (12, 6, 0, 0), "Sea-Lion / sea_lion"),
        ("train/B- train/B+ val/B+ val/B", "B B+ B-", (12, 12, 0, 0), "learnt: B"),
        ("train/a train/A val/a", "A a", (12, 6, 0, 0), "kept apart: A / a"),
    ],
)
def test_doubtful_layouts_are_pointed_out(read, folders, classes, counts, named):
    data = read(pictures(*folders.split()))
    assert (data.classes, data.counts) == (classes.split(), counts)
    assert named in data.warnings


def test_a_class_missing_from_val_shifts_no_number(read):
    data = read(pictures("train/ant", "train/bee", "train/cat", "val/cat"))
    assert data.dataset.split("val").labels.tolist() == [2] * 6
    assert data.summary.class_counts == [6, 6, 6]


def test_classes_that_val_or_test_lacks_are_named(read):
    data = read(within("train", classes="abc") | pictures("val/a", "test/a", "test/b"))
    test, val = data.summary.warnings
    assert ("in val" in val, val.rpartition(": ")[2]) == (True, "b, c")
    assert ("in test" in test, test.rpartition(": ")[2]) == (True, "c")


def test_split_lists_in_text_files_are_pointed_out(read):
    data = read(pictures("cat", "dog") | {"train.txt": "cat/0.png", "meta/Test.TXT": "cat/1.png"})
    assert data.warnings.endswith("`file` and `split`): meta/Test.TXT, train.txt")


def test_accents_are_one_class_in_either_normal_form(read):
    split_accent = unicodedata.normalize("NFD", "val/café")
    data = read(pictures("train/café", "train/tea", split_accent, "val/tea"))
    assert (data.classes, data.warnings) == (["café", "tea"], "")


@pytest.mark.parametrize(
    ("folders", "code", "said"),
    [
        (["photos/cat"], "one_class", "one class, cat"),
        (["train/cat", "val/cat", "val/dog"], "one_class", "one class, cat"),
        ([""], "no_labels", "folder of its own"),
        (["train", "test"], "no_labels", "labels file"),
        (["val/cat", "val/dog", "test/cat"], "no_training_images", "only test, val"),
        (["train/cat", "train/dog", "val/cats", "val/dogs"], "classes_differ", "cats, dogs"),
        (["cat", "x" * 201], "bad_class_name", "200 characters"),
        ([], "no_images", "no readable image"),
    ],
)
def test_refusals(refusal, folders, code, said):
    error = refusal(pictures(*folders))
    assert (error.code, error.status) == (code, 422)
    assert said in error.message


def test_litter_is_skipped_silently(read):
    litter = ["__MACOSX/cat/._0.png", "cat/._1.png", ".DS_Store", "cat/Thumbs.db", "@eaDir/x.png"]
    litter += ["dog/.ipynb_checkpoints/0.png"]
    paperwork = {"LICENSE": "MIT", "cat/notes.txt": "hello"}
    data = read(pictures("cat", "dog") | {name: picture(name) for name in litter} | paperwork)
    assert (data.classes, data.counts, data.warnings) == (["cat", "dog"], (10, 2, 0, 0), "")


def test_images_are_known_by_content_and_all_others_are_named(read):
    kept = {"cat/a.jpg": picture(1), "cat/b": picture(2, "JPEG"), "cat/c.csv": picture(3, "BMP")}
    lost = {
        "cat/cut.jpg": picture(4, "JPEG", (64, 64))[:-500],
        "cat/empty.png": b"",
        "cat/page.jpg": b"<html>",
        "cat/phone.heic": b"\0\0\0\x18ftypheic",
        "cat/.secret.png": picture(5),
    }
    data = read(pictures("dog") | kept | lost)
    assert data.label_of.keys() == pictures("dog").keys() | kept.keys()
    assert all(name in data.warnings for name in lost)


def test_a_refusal_says_what_was_left_out(refusal):
    assert "dog/0.jpg" in refusal(pictures("cat") | {"dog/0.jpg": b"junk"}).message


def test_warnings_stay_short_and_printable(read):
    junk = {f"cat/\x1b[31m{n:04d}{'x' * 900}.png": b"" for n in range(500)}
    (warning,) = read(pictures("cat", "dog") | junk).summary.warnings
    assert warning.endswith("and 480 more")
    assert warning.isprintable()
    assert len(warning) < 7000


def test_copies_are_reported_whatever_their_format(read):
    files = within("train", "val") | {"train/cat/a.png": picture(1), "train/cat/b.png": picture(2)}
    data = read(files | {"train/dog/a.bmp": picture(1, "BMP"), "val/cat/b.png": picture(2)})
    labels, splits = data.summary.warnings
    assert labels.endswith("labels: train/cat/a.png (cat) = train/dog/a.bmp (dog)")
    assert splits.endswith("scores: train/cat/b.png (train) = val/cat/b.png (val)")
