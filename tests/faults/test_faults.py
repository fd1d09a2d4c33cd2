"""Each fault once, on Postgres and Redis. `benchmarks/faults.py` mixes them, on the real engine."""

import sys
from random import Random

import pytest

from hkd_store.leases import VANISHED
from hkd_worker.supervisor import OUT_OF_TOUCH
from tests.faults import faults, scripted_hkd
from tests.faults.cluster import cluster
from tests.faults.invariants import check_cluster, check_job, outcome_of
from tests.faults.victim import until
from tests.support.images import write_folder, zip_bytes
from tests.support.store import spec_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The faults need prlimit")

STOPPED, PAUSED = "Its worker was told to stop.", "It was asked to pause."
CAUSES = {
    faults.kill_child: "Its process was killed.",
    faults.kill_worker: VANISHED,
    faults.kill_worker_of_hung_child: VANISHED,
    faults.freeze_worker: VANISHED,
    faults.terminate_worker: STOPPED,
    faults.kill_serve: STOPPED,
    faults.stop_redis: PAUSED,
    faults.fill_scratch: "The worker's disk is full.",
    faults.tear_checkpoint: PAUSED,
}
ON_SERVE = (faults.kill_worker, faults.kill_serve)
CASES = [(fault, "serve" if fault in ON_SERVE else "worker-1") for fault in faults.MIDWAY]
CASES.append((faults.terminate_worker, "serve"))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    timings = {"lease_seconds": 1.5, "renew_seconds": 0.2, "poll_seconds": 0.1}
    with cluster(tmp_path_factory.mktemp("faults"), scripted_hkd.COMMAND, 2, **timings) as service:
        yield service


@pytest.fixture(scope="module")
def spec(service, tmp_path_factory):
    photos = zip_bytes(write_folder(tmp_path_factory.mktemp("photos")))
    dataset = service.ask("POST", "/datasets", content=photos).json()["id"]
    return spec_for(dataset, training={"epochs": 6})


@pytest.fixture(scope="module")
def check(service, spec):
    undisturbed = outcome_of(service, service.submit(spec))
    assert [epoch for _, epoch, _ in undisturbed.losses] == [1, 2, 3, 4, 5, 6]
    return lambda job: check_job(service, job, undisturbed, scripted_hkd.STEPS_PER_EPOCH)


def submit_to(service, node, spec):
    others = [it for it in service.nodes.values() if it.has_worker and it.name != node]
    with faults.frozen([process for other in others for process in other.processes()]):
        job = service.submit(spec)
        until(service, job, lambda state: state.attempt)
    return job


@pytest.mark.parametrize(("fault", "node"), CASES)
def test_a_job_ends_as_if_undisturbed(service, spec, check, fault, node):
    expected = [CAUSES[fault]] if fault in CAUSES else []
    # On a busy machine the job may end before the fault strikes, or a short lease may lapse.
    for seed in range(5):
        job = submit_to(service, node, spec)
        struck = faults.strike(fault, service, job, Random(seed))
        outcome = check(job)
        check_cluster(service)
        lapsed = outcome.causes != expected and {VANISHED, OUT_OF_TOUCH} & {*outcome.causes}
        if struck and not lapsed:
            break
    assert struck
    assert outcome.causes == expected
    if expected in ([STOPPED], [PAUSED]) and fault is not faults.tear_checkpoint:
        assert set(outcome.repeated_steps) == {0}


@pytest.mark.parametrize("seed", [0, 1], ids=["exporting", "storing"])
@pytest.mark.parametrize("fault", faults.AT_END)
def test_a_race_with_the_end_has_one_winner(service, spec, check, fault, seed):
    jobs = (service.submit(spec) for _ in range(5))
    job = next(it for it in jobs if faults.strike(fault, service, it, Random(seed), early=True))
    if fault is faults.delete_at_end:
        assert service.http.get(f"/jobs/{job}").status_code == 404
    else:
        check(job)
    check_cluster(service)
