"""Throwaway Postgres, Redis and S3 servers on free loopback ports."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import botocore.session
import psycopg
import pytest
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError


def wait_for(condition, seconds=90, every=0.05):
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(every)
    return value


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def free_port():
    return free_ports(1)[0]


def program(name, package):
    """Skips the test where the program is missing, except in CI."""
    # Debian keeps Postgres's server programs off the path.
    folders = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if found := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders])):
        return found
    stop = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
    return stop(f"this test needs {name}: install {package}")


@contextmanager
def _server(command, stop, answers, folder, **options):
    log = Path(folder) / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, **options) as process,
    ):

        def ready():
            assert process.poll() is None, log.read_text()
            try:
                return answers()
            except (psycopg.OperationalError, redis.ConnectionError, BotoCoreError, ClientError):
                return False

        try:
            wait_for(ready)
            yield
        finally:
            process.send_signal(stop)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(statement)


@contextmanager
def stopped_postgres():
    """Yields the URL of the server's own database, and a function to enter for each run."""
    initdb = Path(program("initdb", "postgresql"))
    # Postgres refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    port, password = free_port(), secrets.token_hex(8)
    url = f"postgresql://hkd:{password}@127.0.0.1:{port}/postgres"
    with TemporaryDirectory(prefix="hkd-postgres-") as folder:
        Path(folder, "password").write_text(password)
        if owner:
            shutil.chown(folder, **owner)
        create = [initdb, "data", "-U", "hkd", "--pwfile=password", "-A", "password", "-E", "UTF8"]
        subprocess.run([*create, "--no-sync"], cwd=folder, check=True, capture_output=True, **owner)
        command = [initdb.with_name("postgres"), "-D", "data", "-F", "-k", ""]
        command += ["-h", "127.0.0.1", "-p", str(port)]
        answers = partial(execute, url, "SELECT 1")
        yield url, partial(_server, command, signal.SIGINT, answers, folder, **owner)


@contextmanager
def postgres():
    with stopped_postgres() as (url, running), running():
        yield url


def new_database(server_url):
    """The URL of an empty database on that server."""
    name = f"hkd_{secrets.token_hex(4)}"
    execute(server_url, f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


@contextmanager
def stopped_redis():
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
    with TemporaryDirectory(prefix="hkd-redis-") as folder, redis.Redis.from_url(url) as client:
        yield url, partial(_server, [*command, "--save", ""], signal.SIGTERM, client.ping, folder)


@contextmanager
def redis_broker():
    with stopped_redis() as (url, running), running():
        yield url


BUCKET = "hkd"


@contextmanager
def seaweedfs():
    """Yields a client of a server with the bucket `BUCKET`, and the `AWS_*` that lead to it."""
    names = ("master", "volume", "filer", "s3")
    flags = [f"{name}.port{kind}" for name in names for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    url, key, secret = f"http://127.0.0.1:{ports['s3.port']}", "test", secrets.token_hex(8)
    options = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "volume.minFreeSpace": "0",
        "volume.max": "100",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": "0",
    }
    command = [program("weed", "seaweedfs"), "server", *(f"-{k}={v}" for k, v in options.items())]
    client = botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=key,
        aws_secret_access_key=secret,
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }

    def takes_files():
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        return client.put_object(Bucket=BUCKET, Key="ready", Body=b"1")

    with TemporaryDirectory(prefix="hkd-s3-") as folder:
        credentials = [{"accessKey": key, "secretKey": secret}]
        identity = {"name": key, "credentials": credentials, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        try:
            with _server(command, signal.SIGKILL, takes_files, folder, env={"HOME": folder}):
                yield client, variables
        finally:
            # No option moves these.
            for name in names:
                own = f"/tmp/seaweedfs-{name}-grpc-{ports[f'{name}.port.grpc']}.sock"
                Path(own).unlink(missing_ok=True)
