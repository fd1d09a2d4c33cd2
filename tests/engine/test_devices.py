"""One job on two gloo processes, under torchrun."""

import ipaddress
import os
import signal
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hkd.errors import InvalidInput
from hkd.preprocess import Preprocess
from hkd.resources import Measurement
from hkd.spec import Training
from hkd_core import distill
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.launch.launcher import launch
from hkd_core.methods import METHODS
from hkd_core.team import ALONE
from hkd_worker import orders
from hkd_worker.process import Child
from tests.support import ranks
from tests.support.engine import CLASSES, new_host, run, small_spec

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="These are tests of gloo on Linux"
)


@pytest.fixture(scope="module")
def found(dataset, teacher_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    host = new_host(folder)
    work = partial(ranks.everything, dataset, teacher_file, folder)
    return launch(work, 2, host) | {"host": host}


def test_two_devices_get_the_gradient_of_one(found, dataset, tmp_path):
    expected = ranks.gradient(dataset, tmp_path, ALONE, 1)
    for gradient in found["gradients"]:
        assert_close(gradient, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_to_the_same_bits(found, method):
    calm, resumed = found[method]
    assert calm == resumed


def test_a_job_resumes_to_the_same_bits_through_all_its_phases(found):
    calm, *resumed = found["phases"]
    assert resumed == [calm, calm]
    assert [phase for phase, *_ in calm[2]] == [*["teacher"] * 3, "distilling", "baseline"]


def test_all_devices_stop_and_run_out_of_time_when_the_first_does(found):
    first, second = found["decisions"]
    assert first == second
    assert first[0] == 2
    assert 10 <= sum(first) <= 12


def test_only_the_first_device_reports_and_all_keep_to_loopback(found):
    assert found["host"].lines == ["Device 0 speaks."]
    assert list(found["host"].scratch.glob("tmp*")) == []
    assert found["addresses"]
    assert all(ipaddress.ip_address(address).is_loopback for address in found["addresses"])


def test_a_devices_death_ends_a_workers_attempt_and_leaves_no_process(dataset, tmp_path):
    host = new_host(tmp_path)
    spec = small_spec(dataset, None, {"devices": 2, "epochs": 10_000}, method="none")
    with closing(Child(60, sys.__stderr__, [])) as child:
        child.connection.send(
            orders.Train(spec, dataset, {}, tmp_path, host.scratch, host.cache, 0)
        )
        processes = []
        try:
            while isinstance(message := child.connection.recv(), orders.Call | orders.Report):
                if isinstance(message, orders.Call):
                    child.connection.send(getattr(host, message.method)(*message.arguments))
                elif isinstance(message.content, Measurement) and not processes:
                    processes = psutil.Process(child.pid).children(recursive=True)
                    [second] = [p for p in processes if p.environ().get("RANK") == "1"]
                    os.kill(second.pid, signal.SIGKILL)
            assert message == orders.Interrupted("The process of device 1 was killed.", True)
            assert [process.is_running() for process in processes] == [False] * 3
        finally:
            child.finish(grace=0)


@pytest.mark.parametrize("devices", [2, 3, 5])
def test_the_devices_shares_make_up_the_batch(devices, dataset, tmp_path):
    def batch(devices, rank):
        training = Training(metric="top1", devices=devices, augment={"crop_scale": 0.5})
        preprocess = Preprocess.of(CLASSES, (8, 8), "crop")
        feed = Feed(Dataset(dataset), preprocess, training, tmp_path, rank)
        (images,), targets, *_ = feed.training([(8, 8)], 11, 0, unlabelled_ratio=0.3)[4]
        return torch.cat([images.flatten(1), targets], dim=1).tolist()

    shares = [batch(devices, rank) for rank in range(devices)]
    assert sorted(row for share in shares for row in share) == sorted(batch(1, 0))
    assert {len(share) for share in shares} == {11 // devices, 11 // devices + 1}


def test_a_batch_too_small_to_share_is_refused(dataset, tmp_path):
    preprocess = Preprocess.of(CLASSES, (8, 8), "crop")
    feed = Feed(Dataset(dataset), preprocess, Training(devices=4), tmp_path)
    with pytest.raises(InvalidInput, match=r"training\.devices: 4 devices .* at most 3"):
        feed.training([(8, 8)], 7, 0)


def test_more_gpus_than_there_are_is_refused(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InvalidInput, match="asks for 2 GPUs, and can see 1"):
        run(dataset, tmp_path, new_host(tmp_path), None, {"devices": 2}, method="none")


def test_a_ready_module_is_refused(photos, tmp_path):
    with pytest.raises(InvalidInput, match=r"training\.devices: .* ready module"):
        distill(photos, None, nn.Flatten(), method="none", training={"devices": 2}, out=tmp_path)
