"""The published protocol, and the settings that it brings."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hkd.cli.spec_file import gather
from hkd.defaults import resolve
from hkd.errors import InvalidInput
from hkd.recipes import departures
from hkd.resources import DatasetSummary
from hkd.spec import parse_spec
from hkd_core.classification import Classification
from hkd_core.data.dataset import Dataset
from hkd_core.data.pictures import Pictures
from hkd_core.host import Stopped
from hkd_core.ingest import ingest
from hkd_core.training.descent import Descent
from hkd_core.training.lesson import Lesson
from hkd_core.weights.file import load_weights
from tests.engine.test_defaults import PHOTOS, resolved
from tests.support.engine import new_host, run
from tests.support.images import write_folder

PAPER = {"recipe": "paper"}
CIFAR = {"splits": {"train": 45_000, "val": 5000, "test": 10_000}, "median_size": (32, 32)}
IMAGENET = {"splits": {"train": 1_281_167, "val": 50_000}, "classes": ["n01440764", "n01443537"]}
EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/papers/*.yaml"))


@pytest.mark.parametrize(
    ("data", "student", "expected", "mixup"),
    [
        (CIFAR, "resnet18", ("sgd", "cosine", 0.05, 1e-3, 2e-3, 0, 300, 128), 0),
        (CIFAR, "resmlp_12_224", ("adamw", "cosine", 5e-4, 1e-5, 0.05, 5, 300, 128), 0.8),
        (IMAGENET, "resnet18", ("sgd", "step", 0.1, 0, 1e-4, 0, 100, 256), 0),
        (IMAGENET, "resmlp_12_224", ("adamw", "cosine", 5e-4, 1e-6, 0.05, 5, 300, 512), 0.8),
    ],
)
def test_the_protocol_follows_the_student_and_the_data(data, student, expected, mixup):
    spec = resolved(data, student=student, training=PAPER)
    names = "optimizer schedule lr final_lr weight_decay clip epochs batch_size"
    assert tuple(getattr(spec.training, name) for name in names.split()) == expected
    assert spec.training.augment.mixup == mixup
    assert (spec.student.pretrained, spec.training.image_size) == (False, 224)


@pytest.mark.parametrize("whole", [True, False])
def test_what_a_user_sets_survives_being_sent_and_is_listed(whole):
    training = PAPER | {"epochs": 30, "augment": {"mixup": 0}}
    method = {"name": "pat", "standardise": True, "raa": False}
    fields = {"teacher": "resnet50", "student": "resmlp_12_224", "method": method}
    spec = parse_spec(fields | {"dataset": "ds", "training": training})
    summary = DatasetSummary(**PHOTOS)
    spec = resolve(parse_spec(spec.model_dump(mode="json", exclude_unset=not whole)), summary, {})
    assert spec.method.prompt_every == 1
    assert sorted(departures(spec, False, summary)) == [
        "method.raa is false, where the protocol has true.",
        "method.standardise is true, where the protocol has false.",
        "training.augment.mixup is 0, where the protocol has 0.8.",
        "training.epochs is 30, where the protocol has 300.",
    ]


def test_the_default_method_loses_our_terms_and_can_be_stored():
    spec = parse_spec({"dataset": "ds", "teacher": "a", "student": "b", "training": PAPER})
    assert spec.method.direct_weight == spec.method.pooled_weight == spec.method.kd_weight == 0
    assert parse_spec(spec.model_dump(exclude_unset=True)).model_dump() == spec.model_dump()
    assert resolved().method.direct_weight > 0


def test_patience_is_refused_since_it_would_choose_on_the_test_split():
    with pytest.raises(InvalidInput, match=r"training\.patience: recipe paper"):
        resolved(training=PAPER | {"patience": 3})


@pytest.mark.parametrize(("recipe", "optimizer"), [("auto", "sgd"), ("paper", "adamw")])
def test_another_optimiser_needs_rates_of_its_own(recipe, optimizer):
    training = {"recipe": recipe, "optimizer": optimizer, "lr": 0.01}
    with pytest.raises(InvalidInput, match=r"Set training\.lr and training\.weight_decay"):
        resolved(training=training)
    assert resolved(training=training | {"weight_decay": 0}).training.optimizer == optimizer


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_each_example_is_the_protocol_and_says_that_it_is_not_reproduced(file):
    summary = DatasetSummary(**PHOTOS | (CIFAR if "cifar" in file.name else IMAGENET))
    for method in ("pat", "sfkd"):
        fields = gather(file, {"method": method}, [])
        spec = resolve(parse_spec(fields | {"dataset": "ds"}), summary, {})
        cnn = spec.student.name.startswith(("resnet", "mobilenet"))
        assert list(departures(spec, cnn, summary)) == []
    assert "Not yet reproduced" in file.read_text()


def test_a_paper_job_trains_on_the_whole_split_and_ships_its_last_epoch(tmp_path, monkeypatch):
    folder, host = tmp_path / "dataset", new_host(tmp_path)
    folder.mkdir()
    ingest(write_folder(tmp_path / "photos", splits=("train", "test")), folder)
    assert Dataset(folder).summary.splits["train"] < 36
    drawn, read = set(), Pictures.__getitem__
    scores, weights, score = iter([0.2, 2, 0.1]), [], Classification.score

    def watched(pictures, index):
        if "scoring" not in pictures.file.name:
            drawn.add(pictures.split.read(index))
        return read(pictures, index)

    def scripted(task, network, *rest):
        weights.append(network.model.fc.weight.clone())
        return score(task, network, *rest).model_copy(update={"top1": next(scores) / 2})

    monkeypatch.setattr(Pictures, "__getitem__", watched)
    monkeypatch.setattr(Classification, "score", scripted)
    training = PAPER | {"epochs": 3, "lr": 1e-9}
    result = run(folder, tmp_path, host, method="none", training=training)
    assert drawn == {file.read_bytes() for file in tmp_path.glob("photos/train/*/*")}
    assert [m.values["test_top1"] for m in host.epochs("distilling")] == [0.1, 1, 0.05]
    shipped = load_weights(tmp_path / "student.safetensors")[0]["fc.weight"]
    assert [torch.equal(shipped, w) for w in weights] == [False, False, True]
    paper = result.paper
    assert (paper.last, paper.best, paper.best_epoch) == (result.student.top1, 1, 2)
    assert "training.epochs is 3, where the protocol has 300." in paper.differences
    assert "The best was epoch 2" in (tmp_path / "MODEL_CARD.md").read_text()
    assert json.loads((tmp_path / "report.json").read_text())["result"]["paper"]["best"] == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_resumed_paper_job_ends_with_the_same_bits(name, dataset, tmp_path):
    def job(out, host):
        run(dataset, tmp_path / out, host, None, PAPER, student=name, method="none")
        return (tmp_path / out / "student.safetensors").read_bytes()

    troubled = new_host(tmp_path, stop_at=(7,))
    with pytest.raises(Stopped):
        job("troubled", troubled)
    assert job("troubled", troubled) == job("calm", new_host(tmp_path))


def test_the_moving_average_is_what_is_shipped(dataset, tmp_path, monkeypatch):
    seen, step = [], Lesson.step

    def watched(lesson, *rest):
        terms = step(lesson, *rest)
        seen.append(lesson.learner.model.fc.weight.detach().cpu().clone())
        return terms

    monkeypatch.setattr(Lesson, "step", watched)
    run(dataset, tmp_path, new_host(tmp_path), method="none", training={"epochs": 1, "ema": 0.3})
    expected, *later = seen[-5:]
    for weight in later:
        expected = 0.3 * expected + 0.7 * weight
    assert_close(load_weights(tmp_path / "student.safetensors")[0]["fc.weight"], expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"schedule": "step", "warmup": 0}, {0: 1, 29: 1, 30: 0.1, 60: 0.01, 99: 0.001}),
        ({"final_lr": 0.2, "warmup": 0.03}, {0: 0.25, 1: 0.5, 50: 0.6, 100: 0.2}),
    ],
)
def test_the_rates_follow_the_schedule(options, expected):
    descent = Descent(1, 0, **options)
    optimizer = descent.create_optimizer(nn.Linear(1, 1))
    scheduler = descent.create_scheduler(optimizer, 100)
    for step, rate in expected.items():
        scheduler.step_update(step)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)


@pytest.mark.parametrize(("clip", "gradient"), [(0, 30), (5, 5)])
def test_sgd_takes_a_nesterov_step_of_the_clipped_gradient(clip, gradient):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    optimizer = Descent(0.1, 0.5, optimizer="sgd", clip=clip).create_optimizer(layer)
    (30 * layer.weight).sum().backward()
    optimizer.step()
    assert layer.weight.item() == pytest.approx(1 - 0.1 * 1.9 * (gradient + 0.5), 1e-4)
