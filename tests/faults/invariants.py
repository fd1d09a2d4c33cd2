"""What must hold whatever has struck."""

import hashlib
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.faults.victim import until
from tests.support.servers import wait_for

_REFERRED_TO = """
SELECT folder FROM datasets UNION SELECT folder FROM jobs UNION SELECT checkpoint FROM jobs
UNION SELECT previous_checkpoint FROM jobs UNION SELECT folder FROM shared_files"""


class Outcome(NamedTuple):
    weights: str
    losses: list
    """The phase, number and loss of each epoch."""
    events: list

    @property
    def causes(self):
        """Why each attempt but the last ended."""
        lines = (event.data["message"] for event in self.events if event.type == "log")
        return [m[1] for line in lines if (m := re.fullmatch(r"Attempt \d+ ended\. (.*)", line))]

    @property
    def repeated_steps(self):
        """How far each attempt that trained had to go back."""
        repeated, reached, attempt = [], 0, 0
        for _, kind, data in self.events:
            if kind == "metric":
                reached = max(reached, data["step"])
            elif kind == "status" and data["phase"] == "distilling":
                step = data["progress"]["step"]
                if data["attempt"] > attempt:
                    repeated.append(reached - step)
                    reached, attempt = step, data["attempt"]
                reached = max(reached, step)
        return repeated


def outcome_of(cluster, job):
    """The job is neither lost nor stuck, and was published once and whole."""
    until(cluster, job, lambda state: state.status == "succeeded")
    events = cluster.sql(
        "SELECT created_at, type, data FROM events WHERE job_id = :job ORDER BY seq", job=job
    )
    endings = [data["status"] for *_, data in events if data.get("finished_at")]
    assert endings == ["succeeded"], f"{job} ended as {endings}"
    assert events[-1].data.get("finished_at"), f"{job} has events after its end"
    hashes = {}
    for item in cluster.ask("GET", f"/jobs/{job}/artifacts").json()["items"]:
        content = cluster.ask("GET", f"/jobs/{job}/artifacts/{item['name']}").content
        hashes[item["name"]] = hashlib.sha256(content).hexdigest()
        assert hashes[item["name"]] == item["sha256"], f"{job} has a damaged {item['name']}"
    metrics = cluster.ask("GET", f"/jobs/{job}/metrics", params={"limit": 1000}).json()
    assert metrics["next"] is None, f"{job} has more than a page of metrics"
    epochs = [metric for metric in metrics["items"] if metric["kind"] == "epoch"]
    losses = [(epoch["phase"], epoch["epoch"], epoch["values"]["loss"]) for epoch in epochs]
    return Outcome(hashes["student.safetensors"], losses, events)


def check_job(cluster, job, undisturbed, most_repeated_steps):
    outcome = outcome_of(cluster, job)
    assert outcome.weights == undisturbed.weights, f"{job} has other weights"
    epochs = [epoch[:2] for epoch in outcome.losses]
    assert epochs == [epoch[:2] for epoch in undisturbed.losses], f"{job} has the epochs {epochs}"
    for own, calm in zip(outcome.losses, undisturbed.losses, strict=True):
        # A save splits the sum of an epoch's losses, which may round it otherwise.
        assert abs(own[2] - calm[2]) <= 1e-4 * abs(calm[2]), f"{job} has {own}, not {calm}"
    repeated = outcome.repeated_steps
    is_torn = any("checkpoint is damaged" in it.data.get("message", "") for it in outcome.events)
    assert max(repeated) <= most_repeated_steps * (1 + is_torn), f"{job} repeated {repeated} steps"
    return outcome


def check_cluster(cluster):
    """Once every job has ended. Workers tidy up only now and then, so this waits for them."""
    for node in cluster.nodes.values():
        assert node.process.poll() is None, f"{node.name} exited by itself"
    with suppress(AssertionError):
        wait_for(lambda: not _leftovers(cluster), every=0.1)
    assert not (left := _leftovers(cluster)), f"left over: {left}"


def _leftovers(cluster):
    live = cluster.sql("SELECT subject, state FROM tasks WHERE claimable_at IS NOT NULL")
    referred = {row.folder for row in cluster.sql(_REFERRED_TO)} - {None}
    listed = {row.prefix for row in cluster.sql("SELECT prefix FROM folders")}
    stored = {f"{it.parent.name}/{it.name}" for it in cluster.storage.glob("*/*")}
    left = [*live, *(referred ^ listed), *(referred ^ stored)]
    for node in cluster.nodes.values():
        left += _orphan_processes(node) + _orphan_files(node)
    return left


def _orphan_processes(node):
    """An idle node is a chain: the command, the worker if that is another, and a spare child."""
    processes, parents = node.processes(), {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            parents[process] = process.ppid()
    own, children = {process.pid for process in processes}, Counter(parents.values())
    return [
        process
        for process, parent in parents.items()
        if process.pid != node.process.pid and (parent not in own or children[parent] > 1)
    ]


def _orphan_files(node):
    scratch = node.folder / "home" / "scratch"
    # torch keeps compiled code there for later processes.
    temporary = [it for it in (node.folder / "tmp").iterdir() if "torchinductor" not in it.name]
    with suppress(FileNotFoundError):
        return [*list(scratch.glob("*"))[1:], *scratch.glob("*/*"), *temporary]
    return [scratch]
