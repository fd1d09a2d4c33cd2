"""The compose file, read by Compose and then run by hand: no Docker engine is needed."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from ruamel.yaml import YAML

from hkd import Client
from tests.support import servers
from tests.support.images import write_folder
from tests.support.stack import environment

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "p@ss/word", "HKD_API_KEY": "the-key"}


def configure(variables, *overrides):
    files = [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
    command = [servers.program("docker-compose", "docker-compose"), f"--env-file={os.devnull}"]
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return subprocess.run([*command, *files, "config"], env=env, capture_output=True, text=True)


def services(variables, *overrides):
    done = configure(variables, *overrides)
    assert done.returncode == 0, done.stderr
    return YAML(typ="safe").load(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = configure(SECRETS | {missing: ""})
    assert done.returncode != 0
    assert "set it in .env" in done.stderr


def test_only_the_api_is_published_and_everything_is_checked():
    found = services(SECRETS)
    assert [name for name, service in found.items() if "ports" in service] == ["api"]
    assert "127.0.0.1" in str(found["api"]["ports"])
    assert all("healthcheck" in service for service in found.values())
    assert "HKD_API_KEY" not in found["worker"]["environment"]


def test_the_gpu_file_gives_the_worker_the_gpus():
    worker = services(SECRETS, "docker-compose.gpu.yml")["worker"]
    (device,) = worker["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    assert device["count"] in ("all", -1)


def test_the_operators_settings_reach_both_services():
    names = ["HKD_WEBHOOK_HOSTS", "HKD_ALLOWED_WEIGHTS", "HKD_LOG_FORMAT", "HKD_STORAGE_URL"]
    given = {name: name.lower() for name in [*names, "AWS_ACCESS_KEY_ID"]}
    found = services(SECRETS | given)
    for name in ("api", "worker"):
        assert given.items() <= found[name]["environment"].items()
        assert found[name]["environment"].get("AWS_ENDPOINT_URL") is None


@pytest.mark.parametrize("name", ["api", "worker"])
def test_each_image_runs_its_service_as_an_ordinary_user(name):
    service = services(SECRETS)[name]
    stages = re.split(r"(?m)^FROM \S+ AS (\S+)$", (ROOT / "Dockerfile").read_text())
    stage = stages[stages.index(service["build"]["target"]) + 1]
    assert re.search(r"(?m)^USER [1-9]", stage)
    assert json.loads(re.search(r"(?m)^CMD (.*)", stage)[1]) == service["command"]


def test_its_commands_and_settings_run_a_job(installed, postgres_server, redis_server, tmp_path):
    """Each service runs from an install of its image's extra alone."""
    database, broker = urlsplit(servers.new_database(postgres_server)), urlsplit(redis_server)
    port = servers.free_port()
    found = services(SECRETS | {"POSTGRES_PASSWORD": database.password})
    local = {
        "postgres:5432/hkd": f"127.0.0.1:{database.port}{database.path}",
        "redis:6379": broker.netloc,
        "5432": str(database.port),
        "6379": str(broker.port),
        "8000": str(port),
        "0.0.0.0": "127.0.0.1",
        "/var/lib/hkd": str(tmp_path),
    }
    places = re.compile("|".join(map(re.escape, local)))

    def start(name, command, **changed):
        def here(text):
            return places.sub(lambda match: local[match[0]], text)

        given = found[name].get("environment", {})
        env = environment(tmp_path / name)
        given = {key: text for key, text in given.items() if text is not None}
        env = env | {key: here(text) if "URL" in key else text for key, text in given.items()}
        if "build" in found[name]:
            executable = installed(f"hkd[{found[name]['build']['target']}]") / command[0]
        else:
            executable = servers.program(command[0], name)
        command = [executable, *map(here, command[1:])]
        return subprocess.Popen(command, env=env | changed, cwd=tmp_path)

    def healthy(name, **changed):
        return start(name, found[name]["healthcheck"]["test"][1:], **changed).wait() == 0

    assert healthy("postgres")
    assert healthy("redis")
    with ExitStack() as stack:
        for name in ("api", "worker"):
            process = stack.enter_context(start(name, found[name]["command"]))
            stack.callback(process.terminate)
            servers.wait_for(lambda name=name: healthy(name), seconds=60, every=0.5)
        client = stack.enter_context(Client(f"http://127.0.0.1:{port}", SECRETS["HKD_API_KEY"]))
        job = client.submit(
            dataset=client.upload_dataset(write_folder(tmp_path / "photos")).id,
            student={"name": "test_resnet", "pretrained": False},
            method="none",
            training={"epochs": 1, "image_size": 32},
            export={"formats": ["torchscript"]},
        )
        files = client.download(client.wait(job, timeout=200).id, tmp_path / "student")
        assert not healthy("worker", PGPASSWORD="wrong")
    assert "student.torchscript.pt" in [file.name for file in files]
    assert list((tmp_path / "storage").rglob("student.torchscript.pt"))
