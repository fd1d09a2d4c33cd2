"""Files of equal records in a cache folder, which together stay within a disk budget."""

import os
import shutil
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CHECK_BYTES = 4
# Room is made for this much at a time, so that the folder is not listed at every write.
MOST_GRANT = 64 * 2**20

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Records:
    """Each record ends in a checksum of itself and of the input that it was computed from.

    So one that is unwritten, torn, or made from other pixels reads as missing. It keeps no file
    open, and can be handed to loader processes.
    """

    file: Path
    width: int
    capacity: int

    @property
    def stride(self) -> int:
        return self.width + CHECK_BYTES

    def has_room(self, start: int, count: int) -> bool:
        return start + count <= self.capacity

    def read(self, start: int, inputs: list[int]) -> Bytes | None:
        """N×width bytes from record `start` on, if all N match their inputs' checksums."""
        size = len(inputs) * self.stride
        try:
            found = np.fromfile(self.file, np.uint8, size, offset=start * self.stride)
        except OSError:
            return None
        if len(found) < size:
            return None
        rows, checks = np.split(found.reshape(-1, self.stride), [self.width], axis=1)
        return rows if np.array_equal(checks, _checks(rows, inputs)) else None

    def write(self, start: int, inputs: list[int], rows: Bytes) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.touch()
        with self.file.open("r+b") as file:
            file.seek(start * self.stride)
            file.write(np.hstack([rows, _checks(rows, inputs)]).data)


def _checks(rows: Bytes, inputs: list[int]) -> Bytes:
    sums = [zlib.crc32(row.data, start) for row, start in zip(rows, inputs, strict=True)]
    return np.array(sums, "<u4")[:, None].view(np.uint8)


class Shelf:
    """One job's files. They displace those of other jobs, the least recently used first."""

    def __init__(self, folder: Path, budget: int, expendable: str = "") -> None:
        """Files with the suffix `expendable` all go before any other."""
        self.folder, self.expendable, self.budget = folder, expendable, 0
        self._own: set[Path] = set()
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            used = sum(size for _, size, _ in self._files())
            self.budget = min(budget, (used + shutil.disk_usage(folder).free) // 4)
            self._make_room(0)
        self._unclaimed, self._granted = self.budget, 0

    def claim(self, width: int, wanted: dict[str, int]) -> list[Records]:
        """Room in each named file for the same share of its `wanted` records, of what is left."""
        stride, total = width + CHECK_BYTES, sum(wanted.values())
        room, claimed = self._unclaimed // stride, []
        for name, count in wanted.items():
            file, fits = self.folder / name, count * room // total
            claimed.append(Records(file, width, min(count, fits)))
            self._own.add(file)
            held = 0
            with suppress(OSError):
                # A longer job's records stay, as far as there is room.
                held = min(file.stat().st_size, fits * stride)
                os.truncate(file, held)
                os.utime(file)
            self._unclaimed -= max(held, min(count, fits) * stride)
        return claimed

    def put(self, records: Records, start: int, inputs: list[int], rows: Bytes) -> None:
        """What cannot be kept is computed again, so a full disk is no error."""
        if not records.has_room(start, len(rows)):
            return
        size = len(rows) * records.stride
        with suppress(OSError):
            if size > self._granted:
                self._granted = self._make_room(max(size, min(MOST_GRANT, self.budget // 10)))
            if size <= self._granted:
                self._granted -= size
                records.write(start, inputs, rows)

    def _make_room(self, wanted: int) -> int:
        files = sorted(self._files(), key=lambda f: (f[2].suffix != self.expendable, f[0]))
        room = self.budget - sum(size for _, size, _ in files)
        for _, size, file in files:
            if room < wanted and file not in self._own:
                file.unlink(missing_ok=True)
                room += size
        return min(room, wanted)

    def _files(self) -> list[tuple[int, int, Path]]:
        found = []
        for file in self.folder.glob("*/*"):
            # Another job may be making room too. Blocks, since skipped records leave holes.
            with suppress(FileNotFoundError):
                status = file.stat()
                size = min(status.st_size, 512 * status.st_blocks)
                found.append((status.st_mtime_ns, size, file))
        return found
