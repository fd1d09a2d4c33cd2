"""A teacher's stored outputs: never computed twice, never stale, and within the disk budget."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hkd_core.data.shelf import Shelf
from hkd_core.models.create import restore
from hkd_core.training.stored import StoredOutputs
from hkd_core.weights.file import load_weights, save_weights
from tests.support.engine import new_host, run

SFKD = {"name": "sfkd", "width": 32}
# Of 36 labelled images, four to a batch.
EPOCH = 9


@pytest.fixture
def job(dataset, teacher_file, tmp_path, monkeypatch):
    """Returns the steps on which the teacher had to run, and the student's weights."""
    cache, passes, write = new_host(tmp_path).cache, [], StoredOutputs._write
    monkeypatch.setattr(StoredOutputs, "_write", lambda *a: passes.append(a[1].step) or write(*a))

    def job(training=None, teacher=teacher_file, cache_bytes=10**9, **fields):
        passes.clear()
        host = new_host(tmp_path, cache, cache_bytes=cache_bytes)
        fields = {"teacher": "mdl_1", "method": SFKD} | fields
        run(dataset, host.scratch / "out", host, {"mdl_1": teacher}, training, **fields)
        return list(passes), (host.scratch / "out/student.safetensors").read_bytes()

    job.files = lambda: sorted(cache.glob("outputs/*/*"))
    return job


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
@pytest.mark.parametrize("method", [SFKD, "kd", {"name": "pat", "width": 32}])
def test_stored_outputs_train_the_same_bits_as_fresh_ones(job, method):
    passes, unstored = job(method=method, cache_bytes=0)
    assert passes
    assert job.files() == []
    assert job(method="kd")[0] == list(range(2 * EPOCH))
    assert job(method=method) == ([], unstored)


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
def test_the_other_methods_that_need_no_early_stage_read_the_same_outputs(job):
    assert job({"epochs": 1}, method="kd")[0] == list(range(EPOCH))
    for method in ("ofa", "dkd", "dist", "rsd", "fbt"):
        passes, weights = job({"epochs": 1}, method=method)
        assert passes == []
        if method in ("rsd", "fbt"):  # they read pooled features too
            assert job({"epochs": 1}, method=method, cache_bytes=0)[1] == weights
            job({"epochs": 1}, method="kd")


def test_another_student_batch_size_or_length_repeats_no_pass(job):
    job()
    assert job({"batch_size": 12}, student={"name": "test_vit", "pretrained": False})[0] == []
    assert job({"epochs": 3})[0] == list(range(2 * EPOCH, 3 * EPOCH))


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"fit": "pad"}, {"augment": {"flip": False}}, {"metric": "macro_f1"}],
    ids=str,
)
def test_other_views_get_their_own_outputs(job, change):
    job({"epochs": 1})
    assert job({"epochs": 1} | change)[0] == list(range(EPOCH))
    assert job({"epochs": 1})[0] == []


def test_any_change_to_the_teacher_retires_its_outputs(job, teacher_file, tmp_path):
    job({"epochs": 1})
    state, info = load_weights(teacher_file)
    nudged = state | {"bn1.running_var": state["bn1.running_var"] * 1.001}
    save_weights(tmp_path / "nudged", nudged, info)
    save_weights(tmp_path / "renormalised", state, info.model_copy(update={"std": (0.4,) * 3}))
    for name in ("nudged", "renormalised"):
        assert job({"epochs": 1}, tmp_path / name)[0] == list(range(EPOCH))


def test_a_damaged_record_is_computed_again(job):
    job()
    for file in job.files():
        content = bytearray(file.read_bytes())
        content[1] ^= 1
        file.write_bytes(content[:-1])
    assert job()[0] == [0, 2 * EPOCH - 1]


def test_limited_views_need_the_teacher_only_until_they_repeat(job, teacher_file):
    assert job({"epochs": 4, "views": 2})[0] == list(range(2 * EPOCH))
    # A module's outputs are kept for its own job alone.
    for _ in range(2):
        assert job({"epochs": 3, "views": 1}, restore(teacher_file)[0])[0] == list(range(EPOCH))


def test_logits_come_first_in_a_small_budget(job):
    job(cache_bytes=5000)
    assert sum(file.stat().st_size for file in job.files()) <= 5000
    assert job(method="kd", cache_bytes=5000)[0] == []


def test_a_short_jobs_maps_make_way_for_a_longer_ones_logits(job):
    for epochs in (2, 12):
        job({"epochs": epochs}, method="kd", cache_bytes=20_000)
    assert job({"epochs": 12}, method="kd", cache_bytes=20_000)[0] == []
    job(cache_bytes=0)
    assert job.files() == []


def test_expendable_files_go_before_older_ones(tmp_path):
    for name in ("old.logits", "newer.map", "newest.logits"):
        shelf = Shelf(tmp_path, 250, ".map")
        shelf.put(shelf.claim(96, {f"a/{name}": 1})[0], 0, [0], np.zeros((1, 96), np.uint8))
    assert {file.name for file in tmp_path.glob("a/*")} == {"old.logits", "newest.logits"}


def test_streams_share_a_budget_that_holds_only_some_steps(tmp_path):
    files = Shelf(tmp_path, 400).claim(6, {"a/labelled": 60, "a/unlabelled": 20})
    assert [file.capacity for file in files] == [30, 10]


def test_a_record_made_from_other_pixels_reads_as_missing(tmp_path):
    shelf = Shelf(tmp_path, 1000)
    records, rows = shelf.claim(3, {"a/b": 10})[0], np.zeros((2, 3), np.uint8)
    shelf.put(records, 4, [11, 12], rows)
    assert np.array_equal(records.read(4, [11, 12]), rows)
    for start, inputs in [(4, [11, 13]), (0, [11, 12]), (5, [12, 12]), (50, [11])]:
        assert records.read(start, inputs) is None


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 3000), st.lists(st.tuples(st.integers(1, 60), st.integers(1, 40)), max_size=5)
)
def test_jobs_stay_within_the_budget_and_the_latest_keeps_its_records(
    tmp_path_factory, budget, jobs
):
    folder = tmp_path_factory.mktemp("shelf")
    for number, (width, count) in enumerate(jobs):
        shelf = Shelf(folder, budget)
        (records,) = shelf.claim(width, {f"data/{number}": count})
        for start in range(count):
            shelf.put(records, start, [start], np.full((1, width), start, np.uint8))
        assert sum(file.stat().st_size for file in folder.glob("*/*")) <= budget
        kept = [records.read(start, [start]) is not None for start in range(count)]
        assert sum(kept) == min(count, budget // (width + 4))
