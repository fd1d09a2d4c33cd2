"""Tiny networks, lessons and a host that remembers everything."""

from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, field
from io import StringIO
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

import torch
from torch import nn

from hkd.defaults import resolve
from hkd.spec import parse_spec
from hkd_core.classification import Classification
from hkd_core.data.batches import Batch
from hkd_core.data.dataset import Dataset
from hkd_core.device import Device
from hkd_core.job import run_job
from hkd_core.local import LocalHost, describe
from hkd_core.methods import create_method
from hkd_core.methods.base import Pair
from hkd_core.models.network import Network
from hkd_core.models.sources import build_student
from hkd_core.training.lesson import Lesson

CLASSES = ["class_0", "class_1", "class_2"]
FLOAT32 = Device(torch.device("cpu"), bf16=False)


def network(name, size=64, classes=CLASSES):
    """With no weight at zero or one, so that no branch of it is switched off."""
    torch.manual_seed(0)
    size = (size, size) if isinstance(size, int) else size
    built = build_student(name, classes, size, pretrained=False).network
    with torch.no_grad():
        for parameter in built.parameters():
            parameter.add_(0.03 * torch.randn_like(parameter))
    return built


class Block(nn.Conv2d):
    """One module, and so one feature map."""

    def __init__(self, channels, width):
        super().__init__(channels, width, 3, stride=2, padding=1)

    def forward(self, x):
        return super().forward(4 * x).tanh()


def convnet(stages, size=32):
    """A module from outside timm, with one convolution a stage."""
    torch.manual_seed(stages)
    widths = [3, *(8 + 4 * stage for stage in range(stages))]
    body = [Block(*channels) for channels in pairwise(widths)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], len(CLASSES))
    return Network(nn.Sequential(*body, *head), (size, size))


def lesson_of(spec, teacher, student, device=FLOAT32, classes=CLASSES):
    method = create_method(spec, Pair(teacher, student, len(classes)))
    lesson = Lesson(student, Classification(classes, "top1", 0.1), method, device)
    lesson.prepare()
    return lesson


def batch_for(lesson, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    pair = lesson.method.pair
    sizes = dict.fromkeys([pair.student.image_size, pair.teacher.image_size])
    images = [torch.randint(256, (count, *size, 3), generator=generator).byte() for size in sizes]
    return Batch(images, torch.eye(pair.classes)[torch.arange(count) % pair.classes])


@dataclass
class RecordingHost(LocalHost):
    """`stop_at` holds the numbers of the steps, counted over all phases, that end an attempt."""

    stop_at: tuple = ()
    steps: int = 0
    measurements: list = field(default_factory=list)
    progresses: list = field(default_factory=list)
    lines: list = field(default_factory=list)

    def progress(self, phase, progress):
        self.progresses.append((phase, progress))

    def measure(self, measurement):
        self.measurements.append(measurement)

    def log(self, message):
        self.lines.append(message)

    def should_stop(self):
        self.steps += 1
        return self.steps in self.stop_at

    def epochs(self, phase):
        return [m for m in self.measurements if (m.kind, m.phase) == ("epoch", phase)]


def new_host(folder, cache=None, **options):
    return RecordingHost(Path(mkdtemp(dir=folder)), cache or Path(mkdtemp(dir=folder)), **options)


def run(dataset, out, host, weights=None, training=None, **fields):
    return run_job(
        small_spec(dataset, weights, training, **fields), dataset, weights or {}, out, host
    )


def small_spec(dataset, weights=None, training=None, **fields):
    """A small job that writes safetensors alone, unless `fields` say otherwise."""
    weights = weights or {}
    spec = {
        "dataset": "test",
        "student": {"name": "test_resnet", "pretrained": False},
        "training": {"epochs": 2, "batch_size": 8, "image_size": 32} | (training or {}),
        "export": {"formats": []},
    } | fields
    infos = {name: describe(file) for name, file in weights.items()}
    return resolve(parse_spec(spec), Dataset(dataset).summary, infos)


def untimed(result):
    """What two runs of one job have in common."""
    timings = {"files": {"__all__": {"latency_ms"}}, "teacher_latency_ms": True}
    return result.model_dump(exclude=timings)


def run_example(script, folder, **names):
    """What a model card's example prints in `folder`, and its logits."""
    with chdir(folder), redirect_stdout(StringIO()) as printed:
        exec(script, names)
    return printed.getvalue().strip(), names["logits"]
