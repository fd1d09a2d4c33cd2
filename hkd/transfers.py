"""Files to the service and back: uploads that stream, downloads that resume and are checked."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from pydantic import BaseModel

from hkd.connection import Connection, Unreachable
from hkd.errors import HkdError, InvalidInput
from hkd.packing import PackedFolder, read_chunks
from hkd.resources import Artifact, Page

OnBytes = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all."""

# The answer to an upload comes once the service has put all of it into storage.
_UPLOAD_TIMEOUT = httpx.Timeout(600, connect=30)


def upload[Answer: BaseModel](
    service: Connection,
    kind: type[Answer],
    route: str,
    query: Mapping[str, Any],
    body: Path | PackedFolder,
    progress: OnBytes | None,
) -> Answer:
    if isinstance(body, Path) and not body.is_file():
        raise InvalidInput("no_such_file", f"{body}: there is no such file.")
    size = body.stat().st_size if isinstance(body, Path) else body.size
    chunks = read_chunks(body, size) if isinstance(body, Path) else body
    # httpx reads no answer until the body is sent, so learn of a wrong key before gigabytes.
    service.send_patiently(Page[Any], "GET", route, params={"limit": 1})
    return service.send(
        kind,
        "POST",
        route,
        params=query,
        content=_counted(chunks, size, progress) if progress else chunks,
        headers={"Content-Type": "application/octet-stream", "Content-Length": str(size)},
        timeout=_UPLOAD_TIMEOUT,
    )


def _counted(chunks: Iterable[bytes], size: int, progress: OnBytes) -> Iterator[bytes]:
    sent = 0
    for chunk in chunks:
        yield chunk
        sent += len(chunk)
        progress(sent, size)


def download(service: Connection, artifacts: Mapping[str, Artifact], folder: Path) -> list[Path]:
    """`artifacts` are by route. What a download that is cut off has fetched stays for the next."""
    for artifact in artifacts.values():
        if Path(artifact.name).name != artifact.name or not artifact.sha256.isalnum():
            raise HkdError("unexpected_answer", f"{artifact.name!r} is not a plain file name.")
    folder.mkdir(parents=True, exist_ok=True)
    files = {route: folder / artifact.name for route, artifact in artifacts.items()}
    parts = {
        route: folder / f".{artifact.name}.{artifact.sha256[:16]}.part"
        for route, artifact in artifacts.items()
        if not _matches(files[route], artifact)
    }
    for route, part in parts.items():
        _fetch(service, route, artifacts[route], part)
    for route, part in parts.items():
        part.replace(files[route])
        for stale in folder.glob(f".{glob.escape(files[route].name)}.{'?' * 16}.part"):
            stale.unlink(missing_ok=True)
    return list(files.values())


def _fetch(service: Connection, route: str, artifact: Artifact, part: Path) -> None:
    # A power cut may have damaged what an earlier download left, so that gets a second try.
    for _ in range(2 if part.exists() else 1):
        _complete(service, route, artifact.bytes, part)
        if _matches(part, artifact):
            return
        part.unlink()
    raise HkdError(
        "damaged_download", f"{artifact.name} does not match its SHA-256. Download it again."
    )


def _complete(service: Connection, route: str, size: int, part: Path) -> None:
    outage, furthest = service.outage(), 0
    part.touch()
    # Not appended: another download into this folder then writes the same bytes to the same places.
    with part.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        while (start := file.tell()) < size:
            # A range counts the bytes as they are sent, so no proxy may compress them.
            headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"} if start else {}
            try:
                with service.stream("GET", route, headers=headers) as response:
                    if response.status_code != httpx.codes.PARTIAL_CONTENT:
                        file.seek(0)
                    file.writelines(response.iter_bytes())
                return
            except Unreachable as error:
                if file.tell() > furthest:
                    outage, furthest = service.outage(), file.tell()
                outage.wait(error)


def _matches(file: Path, artifact: Artifact) -> bool:
    with suppress(FileNotFoundError):
        if file.stat().st_size == artifact.bytes:
            with file.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest() == artifact.sha256
    return False
