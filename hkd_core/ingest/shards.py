"""Decodes every image once, and appends those that are sound to the shards."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hkd.errors import InvalidInput, TooLarge
from hkd.images import decode
from hkd.limits import Limits
from hkd.shards import shard_name
from hkd_core.ingest.ledger import Ledger
from hkd_core.ingest.notes import Notes, printable

SHARD_BYTES = 256 << 20

_BATCH_IMAGES = 256
_BATCH_BYTES = 2 << 20
# Below this size, decoding is mostly Python, and threads only contend for the interpreter.
_THREADED_BYTES = 8 << 10
# Each may hold a picture of the largest size.
_THREADS = min(4, os.cpu_count() or 1)
_HASHED_ROWS = 256


class Sample(NamedTuple):
    path: str
    data: bytes
    split: str | None = None
    label: str | None = None
    group: str | None = None


class _Facts(NamedTuple):
    height: int
    width: int
    picture: bytes
    sha256: bytes


_Inspected = list[tuple[Sample, _Facts | None]]


def write_shards(
    samples: Iterable[Sample],
    out: Path,
    ledger: Ledger,
    limits: Limits,
    notes: Notes,
    progress: Callable[[int], None],
) -> None:
    shard = offset = read = 0
    for batch in _inspected(samples, limits):
        if offset >= SHARD_BYTES:
            shard, offset = shard + 1, 0
        rows = []
        with (out / shard_name(shard)).open("ab" if offset else "wb") as file:
            for (path, data, *placing), facts in batch:
                if facts is None:
                    notes.add("Broken or unreadable images were left out", path)
                    ledger.execute("INSERT INTO broken VALUES (?)", (path,))
                    continue
                folder = path.rpartition("/")[0]
                rows.append((path, folder, *placing, shard, offset, len(data), *facts))
                offset += file.write(data)
        ledger.executemany(f"INSERT INTO images VALUES (NULL{', ?' * 12})", rows)
        read += len(batch)
        progress(read)


def _inspected(samples: Iterable[Sample], limits: Limits) -> Iterator[_Inspected]:
    """Batches in their order, with only a few in memory at a time."""
    pending: deque[Future[_Inspected]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for batch, size in _batches(samples):
            threaded = size >= _THREADED_BYTES * len(batch)
            if threaded:
                pending.append(pool.submit(_inspect, batch, limits))
            while len(pending) > (_THREADS if threaded else 0):
                yield pending.popleft().result()
            if not threaded:
                yield _inspect(batch, limits)
        yield from (future.result() for future in pending)


def _batches(samples: Iterable[Sample]) -> Iterator[tuple[list[Sample], int]]:
    batch: list[Sample] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += len(sample.data)
        if len(batch) == _BATCH_IMAGES or size >= _BATCH_BYTES:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size


def _inspect(batch: list[Sample], limits: Limits) -> _Inspected:
    return [(sample, _facts(sample, limits)) for sample in batch]


def _facts(sample: Sample, limits: Limits) -> _Facts | None:
    try:
        image = decode(sample.data, limits)
    except TooLarge:
        raise limits.refusal("pixels", f"dataset: {printable(sample.path)}") from None
    except InvalidInput:
        return None
    width, height = image.size
    picture = hashlib.sha256(b"%d %d " % image.size)
    # In strips, so that a large picture is not in memory twice.
    for top in range(0, height, _HASHED_ROWS):
        picture.update(image.crop((0, top, width, min(height, top + _HASHED_ROWS))).tobytes())
    return _Facts(height, width, picture.digest()[:16], hashlib.sha256(sample.data).digest())
