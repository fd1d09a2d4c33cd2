"""The model card, and the report behind it."""

import json
import re

import numpy as np
import pytest
import timm
import torch
from markdown_it import MarkdownIt
from PIL import ExifTags, Image
from torch import nn

from benchmarks import score_onnx
from hkd.predictor import Predictor
from hkd.preprocess import Preprocess
from hkd.wording import describe_gain, printable
from hkd_core.classification import Classification
from hkd_core.data.batches import to_input
from hkd_core.export.card import model_card
from hkd_core.export.example import example
from hkd_core.export.formats import FORMATS
from hkd_core.export.markdown import text
from hkd_core.export.origins import origin
from hkd_core.export.report import Report
from hkd_core.models.sources import build_student
from tests.support.engine import CLASSES, new_host, run, run_example
from tests.support.students import colour_student

HOSTILE = [
    "<img src=x onerror=alert(1)> &amp; <!--",
    "![a](http://b.example) [c] www.d.example",
    "a | b \\| `c` **d** _e_ __f__ ~~g~~ \\",
    "one\n\n# two\n```\n- three\x1b[2J",
]


def teach(dataset, host, teacher_file, **fields):
    out, weights = host.scratch / "out", {"mdl_1": teacher_file}
    training = {"epochs": 1, "lr": 1e-6}
    run(dataset, out, host, weights, training, teacher="mdl_1", method="kd", **fields)
    return out


@pytest.fixture(scope="module")
def first(dataset, teacher_file, tmp_path_factory):
    """The host and the artifacts of a job whose student learnt next to nothing."""
    host = new_host(tmp_path_factory.mktemp("card"))
    return host, teach(dataset, host, teacher_file, baseline=True)


def read_report(out):
    return Report.model_validate_json((out / "report.json").read_bytes())


def card_of(report, classes=CLASSES):
    return model_card(report, "test_resnet", Preprocess.of(classes, (32, 32), "crop"), "pass")


def test_the_card_says_that_distillation_did_not_help(first):
    report, card = read_report(first[1]), (first[1] / "MODEL_CARD.md").read_text("utf-8")
    result = report.result
    assert result.gain.value == pytest.approx(result.student.top1 - result.baseline.top1)
    assert describe_gain(result) in result.warnings
    assert card.count("Distillation did not help") == 1
    assert card.index("**Distillation did not help") < card.index("## ")
    assert f"| Student | {result.student.top1:.1%} |" in card
    assert "36 train, 36 val, 36 test" in card
    assert "| Teacher | mdl_1 | your own weights" in card
    assert "| Student | test_resnet | none: it started from random weights |" in card


def test_the_card_has_the_teachers_latency_and_names_the_hardware(first):
    result, card = read_report(first[1]).result, (first[1] / "MODEL_CARD.md").read_text("utf-8")
    assert result.teacher_latency_ms > 0
    assert (
        f"takes {result.teacher_latency_ms:.2f} ms in PyTorch, on {text(result.hardware)}" in card
    )


def test_a_card_without_a_baseline_claims_no_gain(first):
    report = read_report(first[1])
    report.result = report.result.model_copy(update={"baseline": None, "gain": None})
    assert "Whether distillation helped was not measured" in card_of(report)


def test_a_second_job_has_the_teachers_answers_without_running_it(
    first, dataset, teacher_file, tmp_path, monkeypatch
):
    examined, examine = [], Classification.examine
    monkeypatch.setattr(Classification, "examine", lambda *a: examined.append(a[1]) or examine(*a))
    student = {"name": "test_vit", "pretrained": False}
    out = teach(dataset, new_host(tmp_path, first[0].cache), teacher_file, student=student)
    report = read_report(out)
    assert {network.name for network in examined} == {"test_vit"}
    assert report.result.teacher == read_report(first[1]).result.teacher
    # The teacher is always right.
    assert report.student.teacher_agreement == report.result.student.top1 < 1


@pytest.mark.parametrize("name", ["convnextv2_tiny", "resnet18.tv_in1k"])
def test_licences_are_timms(first, name):
    report, config = read_report(first[1]), timm.get_pretrained_cfg(name)
    report.starting_weights["teacher"] = origin(name, users=False, pretrained=True)
    row = f"| Teacher | {config.architecture}.{config.tag} | {config.license} |"
    assert row in card_of(report)


@pytest.mark.parametrize("name", HOSTILE)
def test_users_text_stays_text(first, name):
    def parsed(name):
        report = read_report(first[1])
        report.spec.dataset = report.starting_weights["teacher"].name = name
        report.result.warnings = [f"The student gets every image of {name} wrong."]
        for score in report.student.per_class:
            score.name = name
        for confusion in report.student.confusions:
            confusion.actual = confusion.predicted = name
        markdown = MarkdownIt().enable(["table", "strikethrough"])
        blocks = markdown.parse(card_of(report, [name, "other"]))
        return [(it.type, it.content) for block in blocks for it in block.children or [block]]

    expected = [(kind, text.replace("NAME", printable(name))) for kind, text in parsed("NAME")]
    assert parsed(name) == expected
    assert not re.search(r"http://|www\.", card_of(read_report(first[1]), [name]))


@pytest.mark.parametrize("fit", ["crop", "stretch", "pad"])
def test_the_example_and_preprocess_json_give_a_large_jpeg_the_pixels_of_a_prediction(
    fit, tmp_path
):
    coarse = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo, file = tmp_path / "photo.jpg", tmp_path / FORMATS["onnx"].name
    Image.fromarray(coarse).resize((1541, 1027), Image.Resampling.NEAREST).save(photo, exif=exif)
    today = Preprocess.of(CLASSES, (16, 16), fit)
    earlier = Preprocess(**today.model_dump(exclude={"jpeg_draft"}))
    (tmp_path / "preprocess.json").write_text(today.model_dump_json())
    seen = []
    for preprocess in (today, earlier):
        file.write_bytes(colour_student(preprocess=preprocess))
        seen.append(Predictor(file).pixels(photo.read_bytes()))
        with Image.open(photo) as image:
            described = score_onnx.to_input(image, preprocess.model_dump())
        script = example(file.name, None, preprocess) + "\nlogits = images"
        np.testing.assert_array_equal(run_example(script, tmp_path)[1], described)
        # Resizing only the crop's box rounds a few values the other way.
        assert np.abs(described - seen[-1]).mean() < 0.02 / 255
    assert np.abs(seen[0] - seen[1]).mean() > 0.2 / 255


@pytest.mark.parametrize(
    ("format", "fit", "own"),
    [
        ("torchscript", "stretch", False),
        ("pt2", "crop", True),
        ("safetensors", "pad", False),
        ("safetensors", "crop", True),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
def test_the_example_computes_the_student(format, fit, own, tmp_path):
    def module():
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 48, 3))

    torch.manual_seed(0)
    student = build_student(module() if own else "test_vit", CLASSES, (32, 48), pretrained=False)
    preprocess, file = Preprocess.of(CLASSES, (32, 48), fit), FORMATS[format].name
    photo = Image.merge("RGB", [Image.linear_gradient("L").rotate(a) for a in (0, 90, 180)])
    (photo := photo.resize((90, 120))).save(tmp_path / "photo.jpg", "PNG")
    pixels = torch.tensor(np.asarray(preprocess.apply(photo)))[None]
    expected = student.network(to_input(pixels, "cpu"))
    FORMATS[format].write(student, preprocess, tmp_path / file)
    (tmp_path / "preprocess.json").write_text(json.dumps({"classes": CLASSES}))
    printed, logits = run_example(example(file, student, preprocess), tmp_path, model=module())
    # The example's crop rounds a few of a gradient's values the other way.
    torch.testing.assert_close(logits, expected, atol=1e-2, rtol=0)
    assert printed == CLASSES[expected.argmax()]
