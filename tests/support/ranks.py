"""What the tests run on each of two devices. Starting them is slow, so one launch does it all."""

import time
from unittest.mock import patch

import psutil
import torch

from hkd.method_specs import KdSpec
from hkd.preprocess import Preprocess
from hkd.spec import Training
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.host import Stopped
from hkd_core.job import run_on
from hkd_core.methods import METHODS
from hkd_core.training.lesson import Lesson
from tests.support.engine import CLASSES, RecordingHost, convnet, lesson_of, small_spec
from tests.support.resume import calm_and_resumed, epochs, tiny_job, whole_job


def gradient(dataset, scratch, team, parts):
    """Of a batch of 11, whose 3 unlabelled images the devices and parts cannot share evenly."""
    preprocess = Preprocess.of(CLASSES, (32, 32), "crop")
    training = Training(metric="top1", devices=team.size)
    feed = Feed(Dataset(dataset), preprocess, training, scratch, team.rank)
    lesson = lesson_of(KdSpec(), convnet(3), convnet(2))
    before = _flat(lesson)
    batch = feed.training([(32, 32)], 11, 0, unlabelled_ratio=0.3)[1]
    lesson.step(batch, torch.optim.SGD(lesson.parameters(), 1), parts, 1, team.parallel(lesson))
    return (before - _flat(lesson)).tolist()


def _flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def everything(dataset, teacher, folder, host, team):
    found = {"gradients": [gradient(dataset, folder, team, parts) for parts in (1, 2)]}
    found["addresses"] = {
        connection.laddr.ip
        for process in (psutil.Process(), psutil.Process().parent())
        for connection in process.net_connections()
    }
    team.view_of(host).log(f"Device {team.rank} speaks.")

    for name in METHODS:
        job = tiny_job(dataset, folder / name, name, team, devices=2)
        found[name] = calm_and_resumed(job)

    job = whole_job(dataset, teacher, folder / "phases", team, devices=2)
    calm = job.run("calm", due=lambda _: True)
    snapshots = team.gather(calm.snapshots)[0]
    starts = [
        [s for s in snapshots if s.phase == phase][save]
        for phase, save in [("teacher", 0), ("distilling", -3)]
    ]
    runs = [calm, *(job.run(start.phase, start) for start in starts)]
    found["phases"] = [(run.weights, run.result, epochs(run)) for run in runs]
    found["decisions"] = team.gather(_decisions(dataset, folder, team))
    return found


def _decisions(dataset, folder, team):
    """The steps of each attempt, where only the first device is told to stop or sees time pass."""
    host = RecordingHost(folder, folder, stop_at=() if team.rank else (2,))
    training = {"devices": 2, "epochs": 100, "max_minutes": 20}
    spec, steps = small_spec(dataset, None, training, method="none"), []
    step, monotonic = Lesson.step, time.monotonic

    def counted(lesson, *rest):
        steps[-1] += len(rest) == 5  # not the trial's
        return step(lesson, *rest)

    with (
        patch.object(Lesson, "step", counted),
        patch.object(time, "monotonic", lambda: monotonic() + 100 * sum(steps) * (not team.rank)),
    ):
        while True:
            steps.append(0)
            try:
                run_on(spec, dataset, {}, folder, host, team)
                return steps
            except Stopped:
                continue
