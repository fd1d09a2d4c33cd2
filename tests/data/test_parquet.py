import json

import pyarrow as pa
import pytest

from hkd.limits import Limits
from tests.support.ingested import hub_parquet, parquet_of, picture, pictures


def test_class_names_keep_their_order_and_splits_come_from_file_names(read):
    data = read(
        {
            "data/train-00000-of-00002.parquet": hub_parquet([0] * 5, "a"),
            "data/train-00001-of-00002.parquet": hub_parquet([1] * 6 + [-1], "b"),
            "data/validation/0000.parquet": hub_parquet([1, 0], "c"),
            "data/test-00000-of-00001.parquet": hub_parquet([-1, -1], "d"),
            "preview.png": picture(0),
        }
    )
    assert (data.classes, data.counts) == (["zebra", "ant"], (11, 2, 0, 1))
    assert data.summary.class_counts == [5, 6]
    val = data.dataset.split("val")
    assert (val.labels.tolist(), val.read(1)) == ([1, 0], picture("c1"))
    assert "preview.png" in data.warnings
    assert "data/test-00000-of-00001.parquet row 0 (0.png)" in data.warnings


def test_a_lone_file_is_training_data(read):
    file = hub_parquet([0, 1] * 6)
    assert read(file).counts == read({"test.parquet": file}).counts == (10, 2, 0, 0)


def test_an_unlabelled_folder_beside_the_files_is_used(read):
    data = read({"set/test.parquet": hub_parquet([0, 1] * 6)} | pictures("set/unlabelled/a"))
    assert (data.counts, data.warnings) == ((10, 2, 0, 6), "")


def test_unused_columns_are_named(read):
    columns = {"image": [*map(picture, range(12))], "label": [0, 1] * 6, "part": [7] * 12}
    assert read(parquet_of(columns)).warnings.endswith("one split): data.parquet (part)")


def test_the_fine_label_is_taken_over_the_coarse(read):
    features = {"coarse_label": {"names": ["all"]}, "fine_label": {"names": ["x", "x", "y"]}}
    columns = {
        "img": [{"bytes": picture(n), "path": None} for n in range(6)],
        "coarse_label": [0] * 6,
        "fine_label": [0, 1, 2] * 2,
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    assert read(parquet_of(columns, metadata)).classes == ["x (0)", "x (1)", "y"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["007", "NA", None], ["007", "NA"]), ([1.0, 2.0, float("nan")], ["1", "2"])],
)
def test_plain_columns(read, labels, classes):
    columns = {
        "jpg": pa.array([*map(picture, range(6)), None], pa.large_binary()),
        "Class": labels * 2 + labels[:1],
        "split": ["train"] * 3 + ["val"] * 2 + ["train"] * 2,
    }
    data = read(parquet_of(columns))
    assert (data.classes, data.counts) == (classes, (2, 2, 0, 2))
    assert "unreadable images were left out: data.parquet row 6" in data.warnings


@pytest.mark.parametrize(
    ("file", "said"),
    [
        (hub_parquet([0, 2]), "label 2 in row 1"),
        (hub_parquet([0, 1])[:-20], "not a whole Parquet file"),
        (parquet_of({"image": [picture(0)], "text": ["x"]}), "image, text, and none is called"),
        (parquet_of({"image": [picture(0)], "labels": [[0, 1]]}), "several labels"),
        (parquet_of({"url": ["x"], "label": [0]}), "without a column of images"),
    ],
    ids=["range", "cut", "no label", "multi-label", "no images"],
)
def test_refusals(refusal, file, said):
    assert said in refusal(file).message


def test_rows_count_as_files(refusal):
    assert refusal(hub_parquet([0, 1] * 6), limits=Limits(files=11)).code == "too_large"


def test_a_repeated_image_counts_each_time(refusal):
    file = parquet_of({"image": [picture(0, size=(32, 32))] * 100, "label": [0, 1] * 50})
    assert len(file) < 50_000
    assert "unpacked" in refusal(file, limits=Limits(unpacked_bytes=50_000)).message
