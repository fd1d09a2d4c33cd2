"""One device's process."""

import errno
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from hkd.errors import HkdError, InvalidInput
from hkd_core.faults import is_disk_full, is_out_of_memory
from hkd_core.host import Relay, Stopped
from hkd_core.launch.meeting import Call, Returned, address, die_with_parent


def main(folder: Path) -> None:
    die_with_parent()
    # Where every process of a service is signalled, the host asks for a checkpoint first.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with address(folder) as name:
        launcher = Client(name)
    # The launcher learns of a death when the line closes, so loader processes must not hold it.
    os.register_at_fork(after_in_child=launcher.close)
    launcher.send((int(os.environ["RANK"]), os.getpid()))

    def call(method: str, *arguments: Any) -> Any:
        launcher.send(Call(method, arguments))
        return launcher.recv()

    try:
        import torch.distributed

        from hkd_core.team import Ranks

        work, *places = pickle.loads((folder / "work").read_bytes())
        launcher.send(Returned(work(Relay(call, *places), Ranks(folder / "ranks"))))
    except Exception as error:
        launcher.send(_portable(error))
    # If it left now, the others' collectives would fail, and hide the reason.
    with suppress(EOFError, ConnectionError):
        launcher.recv()
    torch.distributed.destroy_process_group()


def _portable(error: Exception) -> Exception:
    """Pickling loses an error's causes, and many types cannot be built again from their `args`."""
    if is_out_of_memory(error):
        return MemoryError(str(error))
    if isinstance(error, Stopped):
        return error
    if error.__cause__ or not isinstance(error, HkdError):
        # The log may be on the disk that is full.
        with suppress(OSError):
            traceback.print_exception(error)
    if isinstance(error, HkdError):
        kind = InvalidInput if isinstance(error, InvalidInput) else HkdError
        return kind(error.code, error.message)
    if is_disk_full(error):
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return copy


if __name__ == "__main__":
    main(Path(sys.argv[1]))
