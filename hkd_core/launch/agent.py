"""torchrun, which here ends with its parent and writes down how its ranks ended."""

import json
import logging
import os
import sys
from pathlib import Path

from hkd_core.launch.meeting import EXIT_CODES, die_with_parent


def main(parent: int, folder: Path, devices: int) -> None:
    die_with_parent()
    if os.getppid() != parent:
        return
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import parse_args, run

    # It would report as failures the ranks that the launcher kills.
    logging.disable(logging.ERROR)
    # With these it opens no TCP store, which would listen on every interface.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    options = {
        "rdzv-backend": "c10d",
        "rdzv-conf": "store_type=file",
        "rdzv-endpoint": folder / "rendezvous",
        "local-addr": "127.0.0.1",
        "nnodes": 1,
        "nproc-per-node": devices,
        "max-restarts": 0,
        "log-dir": folder / "logs",
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    try:
        run(parse_args([*arguments, "--module", "hkd_core.launch.rank", str(folder)]))
    except ChildFailedError as error:
        codes = {rank: failure.exitcode for rank, failure in error.failures.items()}
        (folder / EXIT_CODES).write_text(json.dumps(codes))
    except SignalException as stop:  # it has passed the signal on, and waited for the ranks
        sys.exit(128 + stop.sigval)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
