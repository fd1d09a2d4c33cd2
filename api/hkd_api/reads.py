"""The threads for the short reads that clients repeat: a job, its metrics, its events."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Enough to hide the database's round trips. More would take the interpreter's lock in no order,
# and outnumber the pool's connections, which gives some requests a long wait. FastAPI's own
# threads are left to slow work, such as syncing an upload.
_THREADS = ThreadPoolExecutor(4, "read")


async def read[*Arguments, Answer](
    function: Callable[[*Arguments], Answer], *arguments: *Arguments
) -> Answer:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)
