import pytest

from hkd_core.ingest import ingest
from tests.support.engine import new_host, run
from tests.support.images import write_folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    splits = ("train", "val", "test", "unlabelled")
    return write_folder(tmp_path_factory.mktemp("photos"), size=(40, 52), splits=splits)


@pytest.fixture(scope="session")
def dataset(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    ingest(photos, folder)
    return folder


@pytest.fixture(scope="session")
def teacher_file(dataset, tmp_path_factory):
    """A teacher that knows the dataset's classes."""
    out = tmp_path_factory.mktemp("teacher")
    result = run(dataset, out, new_host(out), method="none", training={"epochs": 12, "lr": 3e-3})
    assert result.student.top1 == 1
    return out / "student.safetensors"
