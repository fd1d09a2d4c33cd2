"""The students that this process has loaded, and the threads that load and run them."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from hkd.errors import TooLarge, artifact_damaged
from hkd.limits import Limits
from hkd.predictions import IMAGE_PIXELS, Prediction, too_large
from hkd.resources import Artifact
from hkd_store.storage import sha256_of
from hkd_store.store import Store

if TYPE_CHECKING:
    from hkd.predictor import Predictor

# Each has threads and buffers of its own, however small its file.
MOST_LOADED = 16

# Apart from each other and from the API's other threads, so that only predictions wait for
# predictions, and a loaded student waits for no load. Few, since each may hold a large picture.
_LOADING = ThreadPoolExecutor(2, "load")
_RUNNING = ThreadPoolExecutor(2, "predict")


class _Loaded(NamedTuple):
    bytes: int
    predictor: Future[Predictor]


class Students:
    """Used from the event loop alone."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._limits = Limits(pixels=min(store.settings.max_pixels, IMAGE_PIXELS))
        room = store.settings.students_bytes
        # A student that is larger than the room has it to itself.
        self._loaded = LRUCache[str, _Loaded](
            room, lambda loaded: min(max(loaded.bytes, room // MOST_LOADED), room)
        )

    async def predict(self, file: Artifact, key: str, image: bytes, top: int) -> list[Prediction]:
        predictor = await self._predictor(file, key)
        try:
            return await asyncio.wrap_future(
                _RUNNING.submit(predictor.predict, image, top, self._limits)
            )
        except TooLarge:
            raise too_large(self._limits.pixels, "pixels") from None

    async def _predictor(self, file: Artifact, key: str) -> Predictor:
        """A storage key holds its project, and what it names never changes."""
        if key not in self._loaded:
            self._loaded[key] = _Loaded(file.bytes, _LOADING.submit(self._load, file, key))
        try:
            # Other requests may be waiting for the same load.
            return await asyncio.shield(asyncio.wrap_future(self._loaded[key].predictor))
        except Exception:
            self._loaded.pop(key, None)
            raise

    def _load(self, file: Artifact, key: str) -> Predictor:
        # Here, so that an API that never predicts stays small and starts quickly.
        from hkd.predictor import Predictor

        # Given bytes instead of a file, onnxruntime would keep them beside the weights.
        with TemporaryDirectory(prefix="hkd-") as folder:
            copy = Path(folder, file.name)
            with copy.open("wb") as out:
                out.writelines(self._store.storage.chunks(key))
            if sha256_of(copy) != file.sha256:
                raise artifact_damaged(file.name)
            return Predictor(copy)
