import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.images import write_folder
from tests.support.servers import program
from tests.support.stack import environment

ROOT = Path(__file__).parents[2]
TINY = ["student.pretrained=false", "training.epochs=1", "training.image_size=32"]
IMPORT_ALL = """
import importlib, pkgutil, sys
for package in map(importlib.import_module, sys.argv[1:]):
    assert package.__file__.startswith(sys.prefix), package.__file__
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        # Alembic's env.py runs only under Alembic.
        if module.name != "hkd_migrations.env":
            importlib.import_module(module.name)
"""


@pytest.fixture
def run(tmp_path):
    """Runs a program outside the checkout, with no service set."""
    env = environment(tmp_path / "home")
    env.pop("PYTHONPATH", None)
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True
    )


def test_the_wheel_has_only_hkd_names(wheel):
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert all(top.startswith("hkd") for top in tops), tops


def test_the_wheel_has_the_dashboards_files(wheel):
    files = (ROOT / "api/hkd_api/dashboard/static").rglob("*.*")
    wanted = {file.relative_to(ROOT / "api").as_posix() for file in files}
    assert "hkd_api/dashboard/static/index.html" in wanted
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize(
    ("wanted", "packages"),
    [("hkd", ["hkd.cli"]), ("hkd[api]", ["hkd_api", "hkd_store", "hkd_migrations"])],
)
def test_an_install_declares_all_that_it_imports(installed, run, wanted, packages):
    done = run(installed(wanted) / "python", "-c", IMPORT_ALL, *packages)
    assert done.returncode == 0, done.stderr
    assert not list(installed(wanted).parent.glob("lib/*/site-packages/torch"))


@pytest.mark.parametrize(
    ("wanted", "command", "extra"),
    [
        ("hkd", ["serve", "--port=0", "--no-worker"], "api"),
        ("hkd", ["worker"], "worker"),
        ("hkd", ["jobs"], "all"),
        ("hkd", ["predict", "student", "photo.jpg"], "predict"),
        ("hkd", ["jobs", "metrics", "job_1", "--tensorboard=runs"], "tensorboard"),
        ("hkd[api]", ["serve", "--port=0"], "worker"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(installed, run, wanted, command, extra):
    done = run(installed(wanted) / "hkd", *command)
    assert done.returncode == 1
    assert f'pip install ".[{extra}]"' in done.stderr
    assert done.stderr.count("\n") == 1


def test_the_client_and_the_command_start_without_the_heavy_libraries(run):
    script = "from hkd import Client; import hkd.cli, sys; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script).stdout.split())
    assert "hkd.client" in loaded
    assert not loaded & {"torch", "numpy", "sqlalchemy", "celery", "fastapi"}


@pytest.mark.parametrize(("origin", "export"), [("wheel", "onnx"), ("git", "safetensors")])
def test_an_install_runs_a_job_outside_the_checkout(request, run, tmp_path, origin, export):
    fixture = request.getfixturevalue
    commands = fixture("installed")("hkd[all]") if origin == "wheel" else fixture("from_git")
    where = run(commands / "python", "-c", "import hkd_core; print(hkd_core.__file__)").stdout
    assert Path(where).is_relative_to(commands.parent)
    write_folder(tmp_path / "photos")
    sets = [f"--set={field}" for field in [*TINY, f"export.formats=[{export}]"]]
    job = ["photos", "--student=test_resnet", "--method=none", *sets]
    done = run(commands / "hkd", "distill", *job, "--out=student")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / f"student/student.{export}").stat().st_size > 100_000
    (listed,) = json.loads(run(commands / "hkd", "jobs", "--json").stdout)
    assert re.search(rf"student +{listed['result']['student']['top1']:.3f}", done.stdout)
    if export == "onnx":
        device = fixture("installed")("hkd[predict]") / "hkd"
        held_out = json.loads((tmp_path / "student/report.json").read_text())["dataset"]["held_out"]
        done = run(device, "predict", "student", *(f"photos/{name}" for name in held_out), "--json")
        answers = json.loads(done.stdout)
        hits = [f"/{it['predictions'][0]['label']}/" in it["file"] for it in answers]
        assert sum(hits) / len(hits) == pytest.approx(listed["result"]["student"]["top1"])
        assert "student.onnx" in run(device, "bench", "student", "--seconds=0").stdout


def test_the_constraints_are_plain_pins():
    for line in (ROOT / "constraints.txt").read_text().splitlines():
        assert re.fullmatch(r"[\w.-]+==[\w.]+", line), line


def test_the_images_and_the_package_name_the_python_of_the_version_file():
    version = (ROOT / ".python-version").read_text().strip()
    assert re.findall(r"FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text()) == [version]
    assert f'requires-python = ">={version}"' in (ROOT / "pyproject.toml").read_text()


def test_make_says_which_python_to_install(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".python-version").write_text("3.99\n")
    for python in ("python3.99", sys.executable):
        command = [program("make", "make"), "demo", f"PYTHON={python}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode != 0
        assert "uv python install 3.99" in done.stderr
        assert not (tmp_path / ".venv").exists()
