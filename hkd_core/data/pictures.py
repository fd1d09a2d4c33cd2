"""A split's images, decoded on first use and then read back as raw pixels from a scratch file."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hkd.images import decode
from hkd_core.data.dataset import Split

Prepare = Callable[[Image.Image, tuple[int, int]], Image.Image]
FILLED = b"\1"


class Pictures:
    """Processes share the file. What does not fit on the disk is decoded at each use."""

    def __init__(
        self,
        split: Split,
        sizes: NDArray[np.int64],
        prepare: Prepare,
        file: Path,
        least_side: int | None = None,
    ) -> None:
        """`prepare` brings an image to its height and width in the N×2 `sizes`."""
        self.split, self.sizes, self.prepare, self.file = split, sizes, prepare, file
        self.least_side = least_side
        # A record is the pixels and then a byte that says they are all there.
        self.offsets = np.concatenate([[0], np.cumsum(3 * sizes.prod(axis=1) + 1)])
        self.budget = shutil.disk_usage(file.parent).free // 4
        with suppress(OSError):
            file.touch()

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Image.Image:
        start, end = self.offsets[index : index + 2].tolist()
        height, width = self.sizes[index].tolist()
        with suppress(OSError), self.file.open("rb", buffering=0) as file:
            file.seek(end - 1)
            if file.read(1) == FILLED:
                file.seek(start)
                return Image.frombytes("RGB", (width, height), file.read(end - 1 - start))
        decoded = decode(self.split.read(index), least_side=self.least_side)
        picture = self.prepare(decoded, (height, width))
        if end <= self.budget:
            with suppress(OSError), self.file.open("r+b", buffering=0) as file:
                file.seek(start)
                if file.write(picture.tobytes()) == end - 1 - start:
                    file.write(FILLED)
        return picture
