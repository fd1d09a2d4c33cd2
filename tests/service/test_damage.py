"""What a worker makes of stored files that were damaged, or removed behind its back."""

import shutil
from contextlib import ExitStack
from threading import Event

import pytest

from hkd.errors import HkdError
from hkd_store import attempts, folders, leases, pretrained
from hkd_worker.attempt import Attempt
from hkd_worker.work import Training
from tests.support.store import SUMMARY, claim_job, kept_folders, ready_dataset, submit

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def alter(folder):
    [file] = folder.iterdir()
    file.write_text(file.read_text().upper())


def empty(folder):
    [file] = folder.iterdir()
    file.unlink()


each_damage = pytest.mark.parametrize("damage", [alter, empty, shutil.rmtree])


@pytest.fixture
def attempt(store, tmp_path):
    """Begins the one job's next attempt."""
    submit(store, ready_dataset(store))
    claims = []

    def begin():
        if claims:
            leases.hand_back(store, claims[-1], "Stopped.", crashed=False)
        claims.append(lease := claim_job(store))
        (scratch := tmp_path / str(lease.fence)).mkdir()
        return Training(Attempt(store, lease, scratch, ExitStack(), Event())), lease

    return begin


@pytest.fixture
def file(tmp_path):
    def holding(text):
        (tmp_path / "file").write_text(text)
        return tmp_path / "file"

    return holding


def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_does_not_displace_it(
    store, attempt, file
):
    work, _ = attempt()
    for text in ("first", "good", "damaged"):
        work.save_checkpoint(file(text))
    work, lease = attempt()
    assert work.load_checkpoint().read_text() == "damaged"
    damaged, _ = attempts.start(store, lease).checkpoints
    work.discard_checkpoint()
    assert work.load_checkpoint().read_text() == "good"
    work.save_checkpoint(file("removed"))
    assert damaged not in kept_folders(store)

    shutil.rmtree(work.load_checkpoint().parent)
    work, _ = attempt()
    assert work.load_checkpoint().read_text() == "good"
    work.discard_checkpoint()
    assert work.load_checkpoint() is None


@each_damage
def test_a_damaged_teacher_is_made_again(store, attempt, file, damage):
    work, lease = attempt()
    work.save_shared("teacher", file("old"))
    old = attempts.find_shared(store, lease, SUMMARY.digest, "teacher")
    damage(work.load_shared("teacher").parent)
    work, lease = attempt()
    assert work.load_shared("teacher") is None
    work.save_shared("teacher", file("new"))
    # As would a job that met the damage at the same time.
    attempts.discard_shared(store, lease, old)
    folders.collect(store)
    assert work.load_shared("teacher").read_text() == "new"
    assert old.folder not in kept_folders(store)


@each_damage
def test_damaged_pretrained_weights_are_refused_with_the_remedy(store, attempt, file, damage):
    pretrained.add(store, "resnet18.a1_in1k", file("weights"))
    damage(attempt()[0].load_pretrained("resnet18.a1_in1k").parent)
    with pytest.raises(HkdError, match=r"hkd weights delete resnet18\.a1_in1k"):
        attempt()[0].load_pretrained("resnet18.a1_in1k")
