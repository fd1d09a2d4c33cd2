"""What a worker can tell of its child: whether it is at work, and who killed it."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from hkd_core import oom_killer
from hkd_worker import orders, pulse
from hkd_worker.process import Child

WORKER = """
import os, sys, time
print(flush=True)
for line in sys.stdin:
    if line == "write\\n":
        with open(os.devnull, "wb") as file:
            file.write(bytes(2**17))
    began = time.process_time()
    while line == "compute\\n" and time.process_time() < began + 0.15:
        pass
    print(flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts the bytes written")
def test_a_process_has_a_pulse_while_it_writes_or_for_a_time_while_it_computes(monkeypatch):
    monkeypatch.setattr(pulse, "LEAST_CPU_SECONDS", 0.1)
    # The shell stays, so that the work is a descendant's.
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as it:
        it.stdout.readline()
        watched = pulse.Pulse(psutil.Process(it.pid))

        def beats(work, silent_seconds):
            it.stdin.write(work + b"\n")
            it.stdout.readline()
            return watched.is_working(silent_seconds)

        assert beats(b"compute", 60)
        assert not beats(b"wait", 60)
        assert not beats(b"compute", pulse.MOST_SILENT_SECONDS)
        assert beats(b"write", pulse.MOST_SILENT_SECONDS)


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/hkd.service", "hkd.service/memory.events"),
        ("4:memory:/docker/1f\n0::/", "memory/memory.oom_control"),
    ],
)
@pytest.mark.parametrize("kills", [7, 8])
def test_a_kill_is_the_kernels_if_the_cgroup_has_counted_one_more(
    membership, file, kills, tmp_path, monkeypatch
):
    (tmp_path / "cgroup").write_text(membership)
    (counter := tmp_path / file).parent.mkdir()
    monkeypatch.setattr(oom_killer, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(oom_killer, "CGROUPS", tmp_path)
    with closing(Child(60, sys.__stderr__, [])) as child:
        counter.write_text("oom_kill_disable 0\noom_kill 7\n")
        child.tell(orders.ALIVE)
        counter.write_text(f"oom_kill_disable 0\noom_kill {kills}\n")
        os.kill(child.pid, signal.SIGKILL)
        plain = orders.Interrupted("Its process was killed.", crashed=True)
        assert child.death() == (orders.OUT_OF_MEMORY if kills == 8 else plain)


def test_a_child_runs_its_exit_handlers_and_reports_no_leak(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "engine.py").write_text("import atexit, triton\natexit.register(print, 'tidied')")
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "PYTHONUNBUFFERED": ""}
    with (
        (tmp_path / "log").open("w") as log,
        closing(Child(60, log, ["engine"], variables)) as child,
    ):
        child.connection.send(None)
        assert isinstance(child.connection.recv(), orders.Done)
        child.finish(grace=60)
    assert (tmp_path / "log").read_text() == "tidied\n"
