"""Files in a local folder or a bucket, handled a folder (a prefix) at a time."""

import hashlib
import math
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from hkd_store.database import Unavailable
from hkd_store.settings import Settings

# A put holds about PARTS_IN_FLIGHT + 1 parts in memory.
LEAST_PART = 16 * 2**20
PARTS_IN_FLIGHT = 2
# S3's limits on one object.
MOST_PARTS, MOST_BYTES = 10_000, 5 * 2**40
FILES_IN_FLIGHT = 4


class Missing(Unavailable):
    """The storage answers, and does not have the folder."""


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (OSError, BaseError) as error:
        kind = Missing if isinstance(error, FileNotFoundError) else Unavailable
        raise kind(
            "storage_unavailable",
            "The storage is full, or out of reach. Its operator should check HKD_STORAGE_URL.",
        ) from error


def sha256_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def sync(folder: Path) -> None:
    for path in [*folder.iterdir(), folder, folder.parent]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Storage:
    @_reaching()
    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url
        self._objects: LocalStore | S3Store
        self.local_root: Path | None = None
        self._settings = settings
        if url and url.startswith("s3://"):
            from hkd_store.multipart import Multipart

            self._objects = S3Store.from_url(
                url,
                client_options={
                    # It covers a whole download, and the default is 30 s.
                    "timeout": "6h",
                    "read_timeout": "2m",
                    # Given any option, obstore no longer reads this one from the environment.
                    "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),
                },
            )
            self._multipart = Multipart(self._objects)
        else:
            self._objects = (
                LocalStore.from_url(url, mkdir=True)
                if url
                else LocalStore(settings.home / "storage", mkdir=True)
            )
            self.local_root = self._objects.prefix

    @_reaching()
    def put(self, prefix: str, files: Iterable[tuple[str, Path]]) -> int:
        """Store files under their given names, and return their total size."""
        size = 0
        for name, file in files:
            key, own = f"{prefix}/{name}", file.stat().st_size
            self._objects.put(
                key, file, chunk_size=self._part(own), max_concurrency=PARTS_IN_FLIGHT
            )
            size += own
        self.make_durable(prefix)
        return size

    async def put_stream(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        part = self._part(self._settings.max_upload_bytes)
        with _reaching():
            await self._objects.put_async(
                key, chunks, chunk_size=part, max_concurrency=PARTS_IN_FLIGHT
            )

    @_reaching()
    def make_durable(self, prefix: str) -> None:
        """obstore does not sync, and a row must not point at what a power cut would lose."""
        if self.local_root is not None:
            sync(self.local_root / prefix)

    @_reaching()
    def size(self, prefix: str) -> int:
        return sum(self._sizes(prefix).values())

    def fetch(self, prefix: str, scratch: Path, heed: Callable[[], None] = lambda: None) -> Path:
        """A local folder with the prefix's files, to be read only. Local storage is not copied.

        A download calls `heed` as it goes, and ends if that raises.
        """
        with _reaching():
            if self.local_root is not None:
                return (self.local_root / prefix).resolve(strict=True)
            if not (keys := self._sizes(prefix)):
                raise FileNotFoundError(prefix)
        folder = scratch / prefix
        folder.mkdir(parents=True, exist_ok=True)

        def download(key: str) -> None:
            with (folder / key.rpartition("/")[2]).open("wb") as file:
                for chunk in self.chunks(key):
                    heed()
                    file.write(chunk)

        with ThreadPoolExecutor(FILES_IN_FLIGHT) as pool:
            list(pool.map(download, keys))
        return folder

    @_reaching()
    def read(self, key: str, start: int, stop: int) -> bytes:
        return bytes(self._objects.get_range(key, start=start, end=stop))

    async def stream(self, key: str, start: int, stop: int) -> AsyncIterator[bytes]:
        with _reaching():
            found = await self._objects.get_async(key, options={"range": (start, stop)})
        return found.stream(min_chunk_size=2**20)

    @_reaching()
    def remove(self, prefix: str) -> None:
        # Another process may be removing the same folder.
        with suppress(FileNotFoundError):
            if self.local_root is None:
                self._objects.delete(list(self._sizes(prefix)))
                self._multipart.abort(prefix)
            else:
                # obstore does not list the half-written file that a killed process leaves.
                shutil.rmtree(self.local_root / prefix)

    @_reaching()
    def ping(self) -> None:
        if self.local_root is None:
            self._objects.list_with_delimiter()
        else:
            self.local_root.stat()

    def _part(self, size: int) -> int:
        if self.local_root is not None:
            return LEAST_PART
        return max(LEAST_PART, math.ceil(min(size, MOST_BYTES) / MOST_PARTS))

    def _sizes(self, prefix: str) -> dict[str, int]:
        return {it["path"]: it["size"] for batch in self._objects.list(prefix) for it in batch}

    def chunks(self, key: str) -> Iterator[bytes]:
        """A generator, so that the reader's own full disk is not taken for the storage's."""
        with _reaching():
            yield from self._objects.get(key)
