"""A job that is killed, or whose checkpoint is damaged, ends as an undisturbed one does."""

import shutil

import pytest
import torch

from hkd_core.host import Stopped
from hkd_core.local import KEPT
from hkd_core.methods import METHODS
from hkd_core.models.network import Network
from hkd_core.team import ALONE
from hkd_core.training import scorer
from hkd_core.training.checkpoints import Checkpoints
from hkd_core.training.lesson import Lesson
from tests.support.engine import new_host, run
from tests.support.resume import SCORED_AT_A_TIME, calm_and_resumed, epochs, tiny_job, whole_job

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="GPU kernels are not deterministic"
)
DAMAGED = "The checkpoint is damaged, so the work since the one before is done again."


@pytest.fixture(scope="module")
def job(dataset, teacher_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    descent = {"optimizer": "sgd", "schedule": "step", "lr": 0.01, "weight_decay": 1e-4}
    return whole_job(dataset, teacher_file, folder, **descent)


@pytest.fixture(scope="module")
def calm(job):
    return job.run("calm", due=lambda _: True)


@pytest.mark.parametrize(
    ("phase", "save"),
    [
        pytest.param("teacher", 0, id="adapting"),
        pytest.param("teacher", -2, id="scoring the teacher"),
        pytest.param("distilling", 1, id="distilling"),
        pytest.param("distilling", -3, id="validating"),
        pytest.param("baseline", 0, id="baseline"),
        pytest.param("baseline", -2, id="scoring the baseline"),
    ],
)
def test_a_job_killed_in_any_phase_ends_with_the_same_bits(job, calm, phase, save):
    resumed = job.run(f"{phase}{save}", [s for s in calm.snapshots if s.phase == phase][save])
    assert resumed.weights == calm.weights
    assert resumed.result == calm.result
    assert epochs(resumed) == epochs(calm)


def test_a_job_killed_in_its_export_scores_only_the_images_that_are_left(job, calm, monkeypatch):
    sizes, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda n, x: sizes.append(len(x)) or forward(n, x))
    monkeypatch.delattr(Lesson, "step")
    resumed = job.run("export", calm.snapshots[-2])
    assert (resumed.weights, resumed.result) == (calm.weights, calm.result)
    assert sizes.count(SCORED_AT_A_TIME) == 1


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_to_the_same_bits(method, dataset, tmp_path):
    """The resumed job has lost the stored outputs that the other reads."""
    calm, resumed = calm_and_resumed(tiny_job(dataset, tmp_path, method))
    assert calm == resumed


def test_a_long_scoring_stops_when_it_is_asked_to(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "LOOK_SECONDS", 0)
    # The five steps ask first.
    host, training = new_host(tmp_path, stop_at=(6,)), {"epochs": 1}
    with pytest.raises(Stopped):
        run(dataset, tmp_path, host, None, training, method="none")
    assert host.epochs("distilling") == []
    run(dataset, tmp_path, host, None, training, method="none")
    assert [m.step for m in host.epochs("distilling")] == [5]


def flipped(content, at):
    damaged = bytearray(content)
    damaged[at] ^= 1
    return damaged


def test_no_damaged_checkpoint_is_loaded(calm, tmp_path):
    good = (calm.snapshots[-1].folder / KEPT).read_bytes()
    places = [0, 40, len(good) // 2, len(good) - 1]
    for content in [*(good[:n] for n in places), *(flipped(good, n) for n in places), good]:
        host = new_host(tmp_path)
        (host.scratch / KEPT).write_bytes(content)
        assert bool(Checkpoints(host, ALONE).phases) == (content is good)
        assert host.lines == [DAMAGED] * (content is not good)


def test_a_job_with_a_damaged_checkpoint_says_so_and_ends_with_the_same_bits(job, calm, tmp_path):
    start = calm.snapshots[-1]
    start = start._replace(folder=shutil.copytree(start.folder, tmp_path / "damaged"))
    file = start.folder / KEPT
    file.write_bytes(flipped(file.read_bytes(), file.stat().st_size // 2))
    resumed = job.run("damaged", start)
    assert DAMAGED in resumed.lines
    assert (resumed.weights, resumed.result) == (calm.weights, calm.result)


def test_a_job_that_has_lost_its_teacher_adapts_it_again_and_goes_on(job, calm, tmp_path):
    start = [snapshot for snapshot in calm.snapshots if snapshot.phase == "distilling"][1]
    start = start._replace(folder=shutil.copytree(start.folder, tmp_path / "lost"))
    [teacher] = (start.folder / "cache").glob("teacher-*.safetensors")
    teacher.unlink()
    resumed = job.run("lost", start)
    assert any(line.startswith("Resuming the distilling phase") for line in resumed.lines)
    assert (resumed.weights, resumed.result) == (calm.weights, calm.result)
