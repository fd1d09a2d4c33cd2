"""`hkd weights`, from a hub on loopback to the models that a job builds."""

import json
import subprocess
import sys

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from hkd.resources import WeightsInfo
from hkd_core.models.sources import build_student
from hkd_core.weights.file import save_weights
from hkd_store import folders, jobs, pretrained
from hkd_store.settings import load_settings
from hkd_store.setup import migrate
from hkd_store.store import Store
from tests.support.hub import publish, running_hub, stop
from tests.support.store import PROJECT, ready_dataset, stored_folders, submit
from tests.support.weights import CLASSES

RESNET, VIT = "test_resnet.r160_in1k", "test_vit.r160_in1k"

hub = pytest.fixture(running_hub)


@pytest.fixture
def store(monkeypatch):
    """The one that the command uses."""
    # Later tests would log to this one's closed stream.
    monkeypatch.setattr("hkd_store.logs.configure_logs", lambda *_: None)
    migrate(settings := load_settings())
    store = Store(settings)
    yield store
    store.database.engine.dispose()


@pytest.fixture
def weights(hkd):
    def run(*arguments):
        status, out, err = hkd("weights", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def refused(hkd, store):
    def run(*arguments):
        before = stored_folders(store.settings.home)
        status, _, err = hkd("weights", *arguments)
        assert (status, stored_folders(store.settings.home)) == (1, before)
        return err

    return run


def hubs_file(folder, name, change=lambda state: state):
    save_file(change(timm.create_model(name).state_dict()), folder / "model.safetensors")
    return folder / "model.safetensors"


def test_carried_weights_start_a_student_exactly_as_a_download_does(hub, store, weights, tmp_path):
    def stored(name):
        return store.storage.local_root / pretrained.find(store, name).folder / folders.WEIGHTS

    def start(name, *source):
        torch.manual_seed(0)
        state = build_student(name, CLASSES, (32, 48), True, *source).network.state_dict()
        return state | {"next random number": torch.rand(1)}

    publish(hub, RESNET), publish(hub, VIT)
    downloaded = {name: start(name) for name in ("test_resnet", VIT)}
    assert len(weights("pull", *downloaded, "--out", tmp_path / "stick")["files"]) == 2
    assert weights() == []
    stop(hub)
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert [it["name"] for it in weights("import", tmp_path / "stick")] == [RESNET, VIT]
    for name, expected in downloaded.items():
        torch.testing.assert_close(start(name, stored), expected, atol=0, rtol=0)


def test_pulling_and_importing_the_hubs_own_file_store_the_same(hub, store, weights, tmp_path):
    save_file(publish(hub, RESNET).state_dict(), tmp_path / "model.safetensors")
    [pulled] = weights("pull", "test_resnet", RESNET)
    stop(hub)
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert weights("pull", RESNET) == [pulled]
    assert weights("import", tmp_path / "model.safetensors", "--name=test_resnet") == [pulled]
    assert weights("list") == [pulled]
    assert len(stored_folders(store.settings.home)) == 1


def test_weights_are_not_replaced_nor_deleted_under_a_job(store, weights, refused, tmp_path):
    weights("import", hubs_file(tmp_path, RESNET), "--name", RESNET)
    assert "other weights" in refused("import", hubs_file(tmp_path, RESNET), "--name", RESNET)
    job = submit(store, ready_dataset(store), student="test_resnet")
    assert job in refused("delete", RESNET)
    jobs.cancel(store, PROJECT, job)
    assert weights("delete", "test_resnet") == {"deleted": [RESNET]}
    assert not any("pretrained" in folder for folder in stored_folders(store.settings.home))
    assert "not stored" in refused("delete", RESNET)


def test_a_file_that_is_not_those_weights_is_refused(refused, tmp_path):
    def lacking(state):
        return dict(list(state.items())[1:])

    def spoilt(state):
        return state | {"fc.bias": state["fc.bias"] * torch.nan}

    assert "--name" in refused("import", hubs_file(tmp_path, RESNET))
    assert "does not fit" in refused("import", hubs_file(tmp_path, VIT), "--name", RESNET)
    assert "does not fit" in refused(
        "import", hubs_file(tmp_path, VIT, lambda _: {}), "--name", VIT
    )
    assert "NaN" in refused("import", hubs_file(tmp_path, RESNET, spoilt), "--name", RESNET)
    # timm loads a DLA whatever it lacks.
    assert "does not fit" in refused(
        "import", hubs_file(tmp_path, "dla46x_c", lacking), "--name=dla46x_c"
    )

    state, file = load_file(hubs_file(tmp_path, RESNET)), tmp_path / "carried"
    for tensors, classes, options, cause in [
        (lacking(state), [], [], "do not fit"),
        (state, CLASSES, [], "hkd models upload"),
        (state, [], ["--name", VIT], f"holds {RESNET}"),
    ]:
        save_weights(file, tensors, WeightsInfo(architecture=RESNET, classes=classes))
        assert cause in refused("import", file, *options)
    file.write_bytes(file.read_bytes()[:-1])
    assert f"{file}: It is not a safetensors file, or is cut short" in refused("import", file)
    assert "no .safetensors file" in refused("import", tmp_path / "nothing")


def test_only_allowed_and_known_weights_are_stored(hub, refused, tmp_path, monkeypatch):
    publish(hub, RESNET), publish(hub, VIT)
    monkeypatch.setenv("HKD_ALLOWED_WEIGHTS", "test_vit.*")
    assert "HKD_ALLOWED_WEIGHTS" in refused("pull", VIT, RESNET)
    assert "HKD_ALLOWED_WEIGHTS" in refused("import", hubs_file(tmp_path, RESNET), "--name", RESNET)
    assert "no model named" in refused("pull", f"hf-hub:timm/{VIT}")
    assert "publishes no weights" in refused("pull", "swin_pico_patch4_window7_224")


def test_weights_for_a_service_elsewhere_do_not_go_into_a_new_home(hkd, tmp_path, monkeypatch):
    monkeypatch.setenv("HKD_URL", "http://127.0.0.1:1")
    status, _, err = hkd("weights", "import", hubs_file(tmp_path, RESNET), "--name", RESNET)
    assert (status, "where a worker runs" in err) == (1, True)
    assert not (tmp_path / "home").exists()


def test_a_command_that_has_imported_triton_reports_no_leak():
    pytest.importorskip("triton")
    program = "import triton; from hkd.cli import main; main(['--version'])"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
