import json

import pytest

from hkd.cli.spec_file import gather
from hkd.errors import InvalidInput
from hkd.spec import parse_spec

FIELDS = {
    "dataset": "ds_1",
    "teacher": {"name": "resnet50", "adapt": "linear"},
    "student": "resnet18",
    "method": "pat",
    "training": {"lr": 0.001, "batch_size": 10, "fit": "pad", "augment": {"flip": False}},
    "export": {"formats": ["onnx"]},
}
JSON = json.dumps(FIELDS, indent=2)
YAML = """\
# Modèle für Äpfel
dataset: ds_1
teacher:
  name: resnet50
  adapt: linear
student: resnet18
method: pat
training:
  lr: 0.001
  batch_size: 10
  fit: pad
  augment:
    flip: false
export:
  formats: [onnx]
"""
SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "big-endian utf-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "titled": lambda text: text.title().replace("False", "false").encode(),
    "exponent": lambda text: text.replace("0.001", "1e-3").encode(),
    "hyphen": lambda text: text.replace("batch_size", "batch-size").encode(),
}


def read(tmp_path, name, content, names=None, sets=()):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_spec(gather(tmp_path / name, names or {}, sets))


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("name", "text"), [("job.JSON", JSON), ("job.yml", YAML), ("job", JSON)])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, text, saved):
    assert read(tmp_path, name, SAVED[saved](text)) == parse_spec(FIELDS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.json", JSON.replace("  ", "\t")),
        ("job.yaml", YAML.replace("false", "no")),
        ("job.yaml", YAML.replace("10", "010")),
        ("job.yaml", YAML + "baseline:\n"),
    ],
)
def test_other_spellings_mean_what_they_seem_to(tmp_path, name, text):
    assert read(tmp_path, name, text) == parse_spec(FIELDS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("job.yaml", YAML + "student: resnet34\n", r"line 16.*duplicate key.*student"),
        ("job.yaml", YAML + "Student: resnet34\n", "duplicate key 'student'"),
        ("job.json", '{"training": {"lr": 1, "lr": 2}}', "duplicate key 'lr'"),
        ("job.yaml", YAML.replace("  ", "\t"), "line 4.*not tabs"),
        ("job.yaml", YAML.encode("cp1252"), "not UTF-8"),
        ("job.json", '{"student": "é"}'.encode("cp1252"), "not UTF-8"),
        ("job.json", '{\n"student": "resnet18",\n}', "line [23].*comma"),
        ("job.json", "{“student”: 1}", "double quotes"),
        ("job.yaml", YAML + "---\n" + YAML, "another document"),
        ("job.yaml", YAML.replace("name: ", "name:\xa0"), "no-break"),
        ("job.yaml", YAML.replace("pat", "{queries: 16}"), "method: it needs a name"),
        ("job.json", "", "empty"),
        ("job.yaml", "- resnet18", "object of named fields"),
        ("job.yaml", "student: !!python/name:os.getcwd", "tag"),
        ("job.yaml", "training: &a {augment: *a}", "training.augment.augment"),
        ("job.json", "[" * 50_000, "cannot be read|line 1"),
        ("job.yaml", "#" * 200_000, "at most 100,000 bytes"),
        ("job.yaml", YAML.replace("0.001", "0,001"), "training.lr"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, name, content)


def test_options_override_the_file_and_keep_the_rest_of_it(tmp_path):
    sets = ["method.queries='16'", "Training.Image-Size=[96, 128]", "training.lr=2e-4"]
    spec = read(tmp_path, "job.yaml", YAML, {"teacher": "ResNet101", "student": None}, sets)
    assert (spec.teacher.name, spec.teacher.adapt) == ("resnet101", "linear")
    assert (spec.student.name, spec.method.name, spec.method.queries) == ("resnet18", "pat", 16)
    assert (spec.training.image_size, spec.training.lr) == ((96, 128), 2e-4)
    assert spec.training.batch_size == 10


def test_an_option_of_the_default_method_needs_no_method_name():
    fields = gather(None, {"teacher": "a", "student": "b"}, ["dataset=c", "method.temperature=2"])
    default = parse_spec({"dataset": "c", "teacher": "a", "student": "b"}).method
    assert parse_spec(fields).method == default.model_copy(update={"temperature": 2})


@pytest.mark.parametrize(
    "sets", [["training.epochs"], ["=3"], ["training.lr=[1"], ["baseline=true", "baseline.x=1"]]
)
def test_a_malformed_assignment_is_refused(sets):
    with pytest.raises(InvalidInput, match=r"--set|baseline\.x"):
        gather(None, {}, sets)
