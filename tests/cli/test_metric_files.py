"""A job's metrics as CSV and as TensorBoard's files, from the real API."""

import csv
import os
import struct

import httpx
import pytest
from tensorboardX.proto.event_pb2 import Event

from hkd.resources import Measurement
from hkd_api.server import serving
from hkd_store import attempts
from tests.support.store import claim_job, ready_dataset, submit

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

MEASURED = [
    ("step", "teacher", 1, 5, {"loss": 2.5}),
    ("step", "distilling", 1, 5, {"loss": 1.5, "=kd": -0.25, "lr": 1e-5}),
    ("epoch", "distilling", 1, 7, {"loss": 1.25, "val_top1": 0.5}),
]


@pytest.fixture
def job(store, monkeypatch):
    job = submit(store, ready_dataset(store))
    fields = Measurement.model_fields
    measured = [Measurement(**dict(zip(fields, it, strict=True))) for it in MEASURED]
    attempts.record(store, claim_job(store), measured)
    with serving(store, "key") as url:
        monkeypatch.setenv("HKD_URL", url)
        monkeypatch.setenv("HKD_API_KEY", "key")
        yield job


def scalars(folder):
    """A record is its length in 8 bytes, a checksum in 4, the event and another checksum."""
    (file,) = folder.glob("*tfevents*")
    data = file.read_bytes()
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        yield from ((it.tag, event.step, it.simple_value) for it in event.summary.value)


def test_the_command_and_the_route_give_one_table(hkd, job, tmp_path, monkeypatch):
    monkeypatch.setattr("hkd.metric_files._ROWS_AT_A_TIME", 2)
    monkeypatch.setattr("hkd_api.events._PAGE", 2)
    assert hkd("jobs", "metrics", job, "--csv", tmp_path / "metrics.csv")[0] == 0
    saved = (tmp_path / "metrics.csv").read_bytes()
    table = [
        row[1:] for row in csv.reader(saved.decode().splitlines(), quoting=csv.QUOTE_NONNUMERIC)
    ]
    assert table == [
        ["kind", "phase", "epoch", "step", "loss", "'=kd", "lr", "val_top1"],
        ["step", "teacher", 1, 5, 2.5, "", "", ""],
        ["step", "distilling", 1, 5, 1.5, -0.25, 1e-5, ""],
        ["epoch", "distilling", 1, 7, 1.25, "", "", 0.5],
    ]
    url = f"{os.environ['HKD_URL']}/jobs/{job}/metrics.csv"
    assert httpx.get(url, headers={"Authorization": "Bearer key"}).content == saved


def test_tensorboard_gets_a_run_for_each_phase_and_each_point_once(hkd, job, tmp_path):
    for _ in range(2):
        assert hkd("jobs", "metrics", job, "--tensorboard", tmp_path / "runs")[0] == 0
    assert list(scalars(tmp_path / "runs" / job / "teacher")) == [("step/loss", 5, 2.5)]
    assert list(scalars(tmp_path / "runs" / job / "distilling")) == [
        ("step/loss", 5, 1.5),
        ("step/=kd", 5, -0.25),
        ("step/lr", 5, pytest.approx(1e-5)),
        ("epoch/loss", 1, 1.25),
        ("epoch/val_top1", 1, 0.5),
    ]
