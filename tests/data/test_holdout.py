from collections import Counter, defaultdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hkd.errors import InvalidInput
from hkd_core.ingest import holdout
from tests.support.ingested import picture, pictures


def in_val(data):
    return Counter(data.label_of[name] for name, split in data.split_of.items() if split == "val")


def test_val_is_stratified(read):
    data = read(pictures("a", each=100) | pictures("b", each=20) | pictures("c", each=2))
    assert in_val(data) == {"a": 15, "b": 3, "c": 1}
    assert data.summary.made_splits == ["val"]
    assert data.summary.class_counts == [85, 17, 1]


def test_val_stops_growing(read, monkeypatch):
    monkeypatch.setattr(holdout, "VAL_MOST", 4)
    assert in_val(read(pictures("a", "b", each=40))) == {"a": 2, "b": 2}


def test_a_class_of_one_image_stays_in_train(read):
    data = read(pictures("cat") | pictures("lynx", each=1))
    assert data.split_of["lynx/0.png"] == "train"
    assert "lynx (1)" in data.warnings


def test_a_dataset_with_nothing_to_spare_is_refused(refusal):
    files = pictures("cat", "dog", each=1)
    assert refusal(files).code == "too_few_images"
    assert refusal(files | {"cat/copy.png": files["cat/0.png"]}).code == "too_few_images"


def test_val_avoids_copies_of_test_images(read):
    files = pictures("train/cat", "train/dog")
    files |= {f"test/cat/{n}.png": files[f"train/cat/{n}.png"] for n in range(5)}
    assert read(files).split_of["train/cat/5.png"] == "val"


def test_unlabelled_copies_of_val_are_not_trained_on(read):
    files = pictures("cat", "dog")
    data = read(files | {f"unlabelled/{name}": image for name, image in files.items()})
    assert data.counts == (10, 2, 0, 10)
    held = [name for name, split in data.split_of.items() if split == "val"]
    assert all(f"unlabelled/{name}" in data.warnings for name in held)


def listed(rows):
    """Rows of (label, group, picture's seed), as images and a labels file."""
    lines = [f"{n}.png,{label},{group}\n" for n, (label, group, _) in enumerate(rows)]
    files = {f"{n}.png": picture(seed) for n, (*_, seed) in enumerate(rows)}
    return files | {"labels.csv": "file,label,group\n" + "".join(lines)}


def test_large_groups_still_give_each_class_a_val(read):
    sizes = {("a", "p"): 10, ("a", "q"): 8, ("b", "r"): 9, ("b", "s"): 12}
    rows = [(*key, f"{key}{n}") for key, size in sizes.items() for n in range(size)]
    assert in_val(read(listed(rows))) == {"a": 8, "b": 9}


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from(["", *"pqrstuvw"]), st.integers(0, 25)),
        max_size=25,
    )
)
def test_groups_and_copies_never_straddle_a_made_split(read, rows):
    rows = [*rows, ("a", "", "x"), ("a", "", "y"), ("b", "", "z")]
    data = read(listed(rows))
    sides = defaultdict(set)
    for n, (_, group, seed) in enumerate(rows):
        sides["picture", seed].add(data.split_of[f"{n}.png"])
        sides["group", group or n].add(data.split_of[f"{n}.png"])
    assert all(len(splits) == 1 for splits in sides.values())
    assert min(data.summary.class_counts) > 0
    assert data.summary.splits["val"] > 0


def test_one_group_cannot_be_divided(read):
    with pytest.raises(InvalidInput, match="one group"):
        read(listed([("ab"[n % 2], "p", n) for n in range(10)]))
