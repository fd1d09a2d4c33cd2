"""Jobs that are cut off at a checkpoint and taken up again, on one device or on several."""

import copy
import hashlib
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from torch import nn

from hkd_core.data.feed import Feed
from hkd_core.job import run_on
from hkd_core.local import KEPT
from hkd_core.team import ALONE
from hkd_core.training import scorer
from hkd_core.training.checkpoints import Checkpoints
from hkd_core.training.lesson import Lesson
from tests.support.engine import RecordingHost, convnet, small_spec, untimed

NARROW = {"pat": {"width": 16, "queries": 16}, "sfkd": {"width": 32}, "reviewkd": {"width": 8}}
SIDE = 16
# Of the 36 images in a split.
SCORED_AT_A_TIME = 12


class Snapshot(NamedTuple):
    """All that a kill leaves of a job."""

    folder: Path
    plan: dict
    phase: str
    measurements: list


@dataclass
class SnapshotHost(RecordingHost):
    snapshots: list = field(default_factory=list)

    def save_checkpoint(self, file):
        folder = self.scratch.parent / f"snapshot-{len(self.snapshots)}"
        shutil.copytree(self.cache, folder / "cache")
        shutil.copy(file, folder / KEPT)
        phase = self.progresses[-1][0]
        self.snapshots.append(
            Snapshot(folder, copy.deepcopy(self.plan), phase, self.measurements[:])
        )
        super().save_checkpoint(file)


@dataclass
class Job:
    """Every device of a team runs the same calls. Only the first one's hosts hear anything."""

    dataset: Path
    weights: dict
    folder: Path
    fields: dict
    team: object = ALONE

    def run(self, name, start=None, plan=None, due=lambda host: False):
        """From the snapshot `start`. `due` says whether to save, at each step and scored batch."""
        folder, weights = self.folder / name, self.weights
        host = SnapshotHost(folder / "scratch", folder / "cache", plan=plan)
        self.team.decide(lambda: _lay_out(host, start))
        scoring = Feed.scoring
        with (
            patch.object(Checkpoints, "due", lambda *_: due(host)),
            patch.object(scorer, "LOOK_SECONDS", 0),
            patch.object(Feed, "scoring", lambda *a: replace(scoring(*a), size=SCORED_AT_A_TIME)),
        ):
            spec = small_spec(self.dataset, weights, **self.fields)
            host.result = untimed(run_on(spec, self.dataset, weights, folder, host, self.team))
        host.weights = (folder / "student.safetensors").read_bytes()
        return host


def _lay_out(host, start):
    host.scratch.mkdir(parents=True)
    host.cache.mkdir()
    if start:
        shutil.copytree(start.folder / "cache", host.cache, dirs_exist_ok=True)
        shutil.copy(start.folder / KEPT, host.scratch)
        host.plan, host.measurements = copy.deepcopy(start.plan), start.measurements[:]


def tiny_job(dataset, folder, method, team=ALONE, **training):
    """Two epochs with all that has a state or draws at random. The second reads stored outputs."""
    student = convnet(3, SIDE).model
    student.insert(1, nn.BatchNorm2d(8))
    student.insert(-1, nn.Dropout(0.5))
    augment = {"mixup": 0.5, "cutmix": 1, "randaugment": 5, "erase": 0.3}
    usual = {"epochs": 2, "batch_size": 19, "image_size": SIDE, "unlabelled_ratio": 0.05}
    fields = {
        "teacher": {"name": "big", "adapt": "none"},
        "student": "small",
        "method": {"name": method, **NARROW.get(method, {})},
        "training": usual | {"views": 1, "ema": 0.5, "augment": augment} | training,
    }
    weights = {"big": convnet(4, SIDE).model, "small": student}
    return Job(dataset, weights, folder, fields, team)


def whole_job(dataset, teacher, folder, team=ALONE, **training):
    """With every phase."""
    job = tiny_job(dataset, folder, "sfkd", team, **training)
    job.weights["big"] = teacher
    job.fields |= {
        "teacher": {"name": "big", "epochs": 3, "adapt": "finetune", "image_size": 32},
        "baseline": True,
    }
    job.fields["training"] |= {"epochs": 1, "augment": {}}
    return job


def calm_and_resumed(job):
    """The weights of an undisturbed run, and of one killed after a step. Steps have two parts."""

    def weights(name, *start, **options):
        with patch.object(Lesson, "prepare", autospec=True, side_effect=Lesson.prepare) as prepare:
            host = job.run(name, *start, **options)
        # The method's own too: a few steps do not carry PAT's feedback as far as the student.
        method = prepare.call_args.args[0].method
        own = b"".join(parameter.detach().numpy().tobytes() for parameter in method.parameters())
        return host, hashlib.sha256(host.weights + own).hexdigest()

    plan = {"trial distilling": {"parts": 2, "seconds_per_step": 0.01}}
    host, calm = weights(
        "calm", plan=plan, due=lambda it: it.progresses[-1][0] == "distilling" and not it.snapshots
    )
    host, resumed = weights("resumed", job.team.gather(host.snapshots)[0][0])
    assert job.team.rank or "Resuming the distilling phase after step 1." in host.lines
    return calm, resumed


def epochs(host):
    return [(m.phase, m.epoch, m.step) for m in host.measurements if m.kind == "epoch"]
