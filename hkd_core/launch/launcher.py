"""Starts the ranks, answers their calls to the host, and leaves none of them behind."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from hkd.errors import InvalidInput
from hkd_core.faults import Died, how_it_ended
from hkd_core.host import Host
from hkd_core.launch.meeting import EXIT_CODES, Call, Returned, address
from hkd_core.oom_killer import OomKiller
from hkd_core.process import ENVIRONMENT
from hkd_core.team import Team

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
EXIT_SECONDS = 10


def launch[Value](work: Callable[[Host, Team], Value], devices: int, host: Host) -> Value:
    """Runs the picklable `work` on each device. Returns the first's answer, or raises any error."""
    if sys.platform != "linux":
        raise InvalidInput("too_few_devices", "training.devices: more than one needs Linux.")
    if 0 < (gpus := torch.cuda.device_count()) < devices:
        raise InvalidInput(
            "too_few_devices",
            f"training.devices: the job asks for {devices} GPUs, and can see {gpus}. Ask for "
            "fewer, or name more in CUDA_VISIBLE_DEVICES.",
        )
    with TemporaryDirectory(dir=host.scratch) as name, socket.socket(socket.AF_UNIX) as listener:
        folder = Path(name)
        places = host.scratch, host.cache, host.cache_bytes
        (folder / "work").write_bytes(pickle.dumps((work, *places)))
        with address(folder) as own:
            listener.bind(own)
        listener.listen()
        with closing(_Launch(folder, devices, listener)) as ranks:
            value: Value = ranks.serve(host)
    return value


class _Rank(NamedTuple):
    number: int
    pid: int


class _Launch:
    def __init__(self, folder: Path, devices: int, listener: socket.socket) -> None:
        self._folder, self._devices, self._listener = folder, devices, listener
        self._ranks: dict[Connection, _Rank] = {}
        self._killer = OomKiller()
        own = {
            "OMP_NUM_THREADS": str(max(torch.get_num_threads() // devices, 1)),
            # The ranks import what this process would, and nothing from the working folder.
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "PYTHONSAFEPATH": "1",
        }
        arguments = map(str, (os.getpid(), folder, devices))
        self._agent = subprocess.Popen(
            [sys.executable, "-m", "hkd_core.launch.agent", *arguments],
            stdin=subprocess.DEVNULL,
            env=ENVIRONMENT | os.environ | LOOPBACK | own,
        )

    def serve(self, host: Host) -> Any:
        answers: dict[int, Any] = {}
        while len(answers) < self._devices:
            self._killer.has_just_struck()
            ready = wait([self._listener, *self._ranks], timeout=1)
            if not ready and (code := self._agent.poll()) is not None:
                raise Died(f"torchrun {how_it_ended(code)}.")
            for line in ready:
                if not isinstance(line, Connection):
                    line = Connection(self._listener.accept()[0].detach())
                    self._ranks[line] = _Rank(*line.recv())
                    continue
                match self._receive(line):
                    case Call(method, arguments):
                        answer = getattr(host, method)(*arguments)
                        with suppress(ConnectionError):  # the next receive tells how it died
                            line.send(answer)
                    case Returned(value):
                        answers[self._ranks[line].number] = value
                    case error:
                        # A rank's error may only be the echo of another's death.
                        for other in self._ranks.keys() - {line}:
                            if other.poll(0.1):
                                self._receive(other)
                        raise error
        self._hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._agent.wait(EXIT_SECONDS)
        return answers[0]

    def close(self) -> None:
        for rank in self._ranks.values():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(rank.pid, signal.SIGKILL)
        # It reaps the ranks, unless some are yet to call. Those die with it.
        with suppress(subprocess.TimeoutExpired):
            self._agent.wait(EXIT_SECONDS if len(self._ranks) == self._devices else 0)
        self._agent.kill()
        self._agent.wait()
        self._hang_up()
        self._ranks.clear()

    def _hang_up(self) -> None:
        for line in self._ranks:
            line.close()

    def _receive(self, line: Connection) -> Any:
        try:
            return line.recv()
        except (EOFError, OSError):
            number = self._ranks[line].number
        self.close()
        code = -signal.SIGKILL.value  # as when torchrun itself was killed
        with suppress(OSError, KeyError, ValueError):
            code = json.loads((self._folder / EXIT_CODES).read_text())[str(number)]
        if code == -signal.SIGKILL and self._killer.has_just_struck():
            raise MemoryError
        raise Died(f"The process of device {number} {how_it_ended(code)}.")
