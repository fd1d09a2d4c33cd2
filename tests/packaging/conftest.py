"""Fresh environments that hold the project and, of everything else, only what it declares.

The dependencies are links to this environment's, so nothing is downloaded. The checkout's own
editable install is not among them.
"""

import re
import shutil
import subprocess
import sys
import tomllib
import venv
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.servers import program

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ADMITTED = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
SOURCES = [path.name for pattern in ADMITTED for path in ROOT.glob(pattern)]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def needed(requirements):
    """The names of the distributions that `requirements` lead to, the project's aside."""
    seen, queue = set(), [Requirement(text) for text in requirements]
    while queue:
        requirement = queue.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) in seen:
                continue
            seen.add((name, extra))
            if name == "hkd":
                texts = (
                    PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
                )
            else:
                texts = distribution(name).requires or []
            found = map(Requirement, texts)
            queue += [r for r in found if not r.marker or r.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen} - {"hkd"}


def install(folder, package, *requirements):
    """The folder of the environment's commands."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for found in map(distribution, needed(requirements)):
        for top in {line.split(",")[0].split("/")[0] for line in _record(found)}:
            if top not in ("..", "__pycache__") and not (site / top).exists():
                (site / top).symlink_to(found.locate_file(top))
    target = ["--python", folder / "bin/python"]
    subprocess.run([*PIP, *target, "install", "--no-compile", *OFFLINE, package], check=True)
    return folder / "bin"


def _record(found):
    # Far quicker than `found.files`, which looks at each of torch's files.
    return found.read_text("RECORD").splitlines()


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from just what .dockerignore lets into an image."""
    context = tmp_path_factory.mktemp("context")
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, context / name)
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", context, context], check=True)
    return next(context.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    """`installed("hkd[api]")` is the folder of the commands of the wheel, installed so."""
    return cache(lambda wanted: install(tmp_path_factory.mktemp("venv"), wheel, wanted))


@pytest.fixture
def from_git(tmp_path):
    """Installed from a scratch repository of the working tree, so uncommitted work counts."""
    repository = tmp_path / "repository"
    git = [program("git", "git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "--quiet", repository], check=True)
    git += ["--git-dir", repository / ".git", "--work-tree", ROOT]
    subprocess.run([*git, "add", ".gitignore", *SOURCES], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "-m", "Snapshot"], check=True)
    return install(tmp_path / "venv", f"git+{repository.as_uri()}", "hkd[all]", "hatchling")
