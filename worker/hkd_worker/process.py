"""The supervisor's handle on a child process and on whatever that process starts."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import TextIO

from hkd_core.faults import how_it_ended
from hkd_core.oom_killer import OomKiller
from hkd_core.process import ENVIRONMENT
from hkd_worker.orders import OUT_OF_MEMORY, Interrupted

# -P keeps a user's `torch.py` or `hkd/` in the working folder from being imported.
COMMAND = [sys.executable, "-P", "-m", "hkd_worker.child"]


class Child:
    def __init__(
        self,
        patience: float,
        output: TextIO,
        imports: Sequence[str],
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """It imports the modules `imports` while it waits for its order."""
        self.patience = patience
        self.connection, theirs = Pipe()
        inherited = {name: value for name, value in os.environ.items() if not _is_secret(name)}
        tie, self._lifeline = Pipe(duplex=False)
        with theirs, tie:
            self._process = subprocess.Popen(
                [*COMMAND, str(theirs.fileno()), str(patience), *imports],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                pass_fds=[theirs.fileno(), tie.fileno()],
                env=ENVIRONMENT | inherited | dict(variables or {}),
                start_new_session=True,
            )
            _kill_on_hangup(tie.fileno(), group=self._process.pid)
        self.pid = self._process.pid
        self._killer: OomKiller | None = None
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def tell(self, sign: bytes) -> None:
        # From the first sign on: what happened while it was a spare has no bearing on its task.
        self._killer = self._killer or OomKiller()
        self._killer.has_just_struck()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(sign)

    def kill(self) -> None:
        self._process.kill()

    def finish(self, grace: float) -> None:
        """Wait up to `grace` seconds for the process to exit, and then leave nothing of it."""
        self._reaper.join(grace)
        self.kill()
        self._reaper.join()

    def close(self) -> None:
        self.connection.close()
        self._lifeline.close()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def death(self) -> Interrupted:
        """Why the process ended without a word."""
        self.finish(grace=5)
        code = self._process.returncode
        if code == -signal.SIGKILL and self._killer and self._killer.has_just_struck():
            return OUT_OF_MEMORY
        return Interrupted(f"Its process {how_it_ended(code)}.", crashed=True)

    def _reap(self) -> None:
        self._process.wait()
        # Loader workers outlive a killed parent, and would hold the connection open.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def _kill_on_hangup(pipe: int, group: int) -> None:
    """Has Linux kill the group when the pipe's other end closes, as it does if the worker dies.

    The child watches for that too, but not while it is stopped or hangs with the GIL held.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _is_secret(name: str) -> bool:
    return name in ("HKD_API_KEY", "HKD_DATABASE_URL", "HKD_BROKER_URL", "PGPASSWORD", "PGPASSFILE")
