"""INT8 files, and formats that are added to a finished job."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from benchmarks import score_onnx
from hkd.errors import Conflict
from hkd.preprocess import Preprocess
from hkd.spec import MoreFormats, Training
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.export import int8, qdq, verified
from hkd_core.export.later import add_formats
from hkd_core.export.qdq import Graph, Seen
from hkd_core.export.report import Report
from hkd_core.models.sources import build_student
from tests.support.engine import CLASSES, new_host, run, run_example, untimed
from tests.support.images import zip_bytes

EXACT, INT8 = "student.onnx", "student.int8.onnx"
# Below 18, the exporter is the quick one.
OPSET = 17


def read_report(folder):
    return Report.model_validate_json((folder / "report.json").read_bytes())


@pytest.fixture(scope="module")
def job(dataset, teacher_file, tmp_path_factory):
    """The artifacts of a student that knows the classes."""
    out, export = tmp_path_factory.mktemp("int8"), {"formats": ["int8"], "opset": OPSET}
    host, training = new_host(tmp_path_factory.mktemp("host")), {"epochs": 1, "lr": 1e-6}
    fields = {"method": "none", "student": "mdl_1", "export": export}
    run(dataset, out, host, {"mdl_1": teacher_file}, training, **fields)
    return out


def test_the_file_is_small_and_gets_its_reported_score(job, photos, tmp_path):
    result = read_report(job).result
    files = {it.name: it for it in result.files}
    assert files[EXACT].bytes / files[INT8].bytes > 2.5
    assert files[INT8].latency_ms > 0
    assert not files[INT8].degraded
    shutil.copytree(job, tmp_path, dirs_exist_ok=True)
    shutil.copy(job / INT8, tmp_path / EXACT)
    (tmp_path / "photos.zip").write_bytes(zip_bytes(photos))
    assert score_onnx.top1(tmp_path, tmp_path / "photos.zip") == files[INT8].top1 > 0.9


def test_the_file_is_standard_and_onnxruntime_computes_it_on_integers(job, tmp_path):
    model, exact = onnx.load(job / INT8), onnx.load(job / EXACT)
    onnx.checker.check_model(model, full_check=True)
    assert (model.opset_import, model.metadata_props) == (exact.opset_import, exact.metadata_props)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(job / INT8, options)
    kinds = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    said = read_report(job).files[INT8].quantisation.integer_layers
    assert kinds.count("QLinearConv") + kinds.count("QGemm") == said > 0


def test_the_cards_example_runs_it(job, photos, tmp_path):
    folder = shutil.copytree(job, tmp_path / "student")
    (script,) = re.findall(r"```python\n(.*?)```", (job / "MODEL_CARD.md").read_text(), re.DOTALL)
    shutil.copy(next(photos.glob("test/class_1/*")), folder / "photo.jpg")
    assert run_example(script.replace(EXACT, INT8), folder)[0] == "class_1"


def lopsided():
    """One channel of its second map is huge and unread, and leaves the others no codes."""
    torch.manual_seed(0)
    widths = [(3, 8), (8, 8), (8, 32), (32, 32)]
    layers = [nn.Conv2d(*pair, 3, stride=2, padding=1) for pair in widths]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    layers[1].bias.data[0], layers[2].weight.data[:, 0] = 1e4, 0
    body = [part for layer in layers for part in (layer, nn.ReLU())]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(32 * 4, 3))


@pytest.fixture
def quantise(dataset, tmp_path):
    student = build_student(lopsided(), CLASSES, (32, 32), pretrained=False)
    preprocess = Preprocess.of(CLASSES, (32, 32), "crop")
    feed = Feed(Dataset(dataset), preprocess, Training(), tmp_path)
    images = verified.samples(feed)
    exact = verified.export(student, preprocess, ["onnx"], images, tmp_path, OPSET)["onnx"]
    return lambda: verified.quantise(exact, "lopsided", feed, images).quantisation


def test_only_the_layers_around_a_sensitive_map_stay_in_float(quantise, monkeypatch):
    monkeypatch.setattr(int8, "MOST_NOISE", 0.1)
    chosen = quantise()
    assert (chosen.layers, chosen.integer_layers) == (5, 3)
    assert chosen.noise <= int8.MOST_NOISE
    monkeypatch.setattr(int8, "MOST_NOISE", np.inf)
    assert quantise().noise > 5 * chosen.noise


def test_test_images_have_no_say(quantise, monkeypatch):
    read, split = set(), Dataset.split
    monkeypatch.setattr(Dataset, "split", lambda it, name: read.add(name) or split(it, name))
    assert quantise().calibration_images == 36
    assert read == {"train", "val"}


@pytest.mark.parametrize(
    ("groups", "tensors", "largest"),
    [(1, "wxy", 64), (2, "wxy", 64), (4, "wxy", 127), (1, "w", 127)],
)
def test_weights_cannot_saturate_a_cpu_without_vnni(groups, tensors, largest):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        conv (float[1, 4, 3, 3] x) => (float[1, 4, 1, 1] y)
        {{ y = Conv<group = {groups}>(x, w) }}""")
    model.graph.initializer.append(
        numpy_helper.from_array(np.ones((4, 4 // groups, 3, 3), "f"), "w")
    )
    seen = dict.fromkeys("xy", Seen(0, 1, np.zeros(4, "f")))
    constants = onnx.load_from_string(Graph(model).quantised(set(tensors), seen)).graph.initializer
    codes = [numpy_helper.to_array(it) for it in constants if it.data_type == onnx.TensorProto.INT8]
    assert max(it.max() for it in codes) == largest


def test_rounded_weights_keep_each_channels_mean(monkeypatch):
    monkeypatch.setattr(qdq, "LARGEST_CODE", 3)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        grouped (float[1, 4, 3, 3] x) => (float[1, 6, 1, 1] y) { y = Conv<group = 2>(x, w, b) }""")
    random = np.random.default_rng(0)
    for name, shape in {"w": (6, 2, 3, 3), "b": (6,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.random(shape, "f"), name))
    means = np.float32([1, -2, 3, 4])
    coarse = Graph(model).quantised({"w"}, {"x": Seen(-2, 4, means)})

    def error(x):
        sessions = map(onnxruntime.InferenceSession, (coarse, model.SerializeToString()))
        rounded, exact = (session.run(None, {"x": x})[0] for session in sessions)
        return np.abs(rounded - exact).max()

    typical = np.tile(means[:, None, None], (1, 1, 3, 3))
    assert error(typical) < 1e-4 < 0.1 < error(-typical)


def add(job, dataset, out, latest=None, **wanted):
    out.mkdir()
    report = (latest or job) / "report.json"
    return add_formats(MoreFormats(**wanted), job, report, dataset, out, out.parent)


def test_a_file_that_loses_accuracy_is_flagged_until_it_is_replaced(
    job, dataset, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(qdq, "LARGEST_PAIRED_CODE", 1)
        patch.setattr(int8, "MOST_NOISE", np.inf)
        result = add(job, dataset, tmp_path / "bad", formats=["int8"])
    (bad,) = (it for it in result.files if it.degraded)
    lost = f"loses {100 * (result.student.top1 - bad.top1):.1f} points"
    assert bad.name == INT8
    assert [lost in warning for warning in result.warnings].count(True) == 1
    assert lost in (tmp_path / "bad" / "MODEL_CARD.md").read_text()

    result = add(job, dataset, tmp_path / "good", tmp_path / "bad", formats=["int8"])
    assert not any(it.degraded for it in result.files)
    assert untimed(result) == untimed(read_report(job).result)
    assert (tmp_path / "good" / INT8).read_bytes() == (job / INT8).read_bytes()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_job_from_before_results_listed_files_gets_more_without_its_dataset(job, tmp_path):
    old = json.loads((job / "report.json").read_text())
    del old["files"][INT8], old["spec"]["export"]["opset"], old["attention"]
    for name in ("files", "hardware", "teacher_latency_ms"):
        del old["result"][name]
    for facts in old["files"].values():
        del facts["folded"], facts["opset"], facts["quantisation"]
    (tmp_path / "report.json").write_text(json.dumps(old))
    result = add(job, None, tmp_path / "out", tmp_path, formats=["torchscript"])
    assert [(it.name, it.top1, bool(it.hardware)) for it in result.files] == [
        (EXACT, result.student.top1, False),
        ("student.safetensors", None, False),
        ("student.torchscript.pt", None, True),
    ]
    images = torch.rand(2, 3, 32, 32)
    (logits,) = onnxruntime.InferenceSession(job / EXACT).run(None, {"images": images.numpy()})
    added = torch.jit._serialization.load(tmp_path / "out" / "student.torchscript.pt")
    torch.testing.assert_close(added(images), torch.tensor(logits), atol=1e-3, rtol=1e-3)

    (tmp_path / "report.json").write_text('{"format": 2}')
    with pytest.raises(Conflict, match="another version of hkd"):
        add(job, None, tmp_path / "again", tmp_path, formats=["torchscript"])
