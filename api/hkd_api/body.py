"""Request bodies, read as streams: only after the key is checked, and whatever their media type."""

import asyncio
import hashlib
import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from hkd.errors import InvalidInput, TooLarge
from hkd_store import folders, quotas
from hkd_store.database import Unavailable
from hkd_store.folders import Written
from hkd_store.store import Store

JSON_BYTES = 2**20
# Each hand-over to storage crosses threads, so the socket's small reads are joined first.
CHUNK_BYTES = 2**20
# Enough for the directory of a zip with some 30,000 files.
TAIL_CHUNKS = 4
# A sender that loses its power or its network never closes the connection.
SILENT_SECONDS = 600
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def takes(fields: type[BaseModel], **example: Any) -> dict[str, Any]:
    """For `openapi_extra`: FastAPI does not know of a body that `Body` reads."""
    body = {"schema": fields.model_json_schema()} | ({"example": example} if example else {})
    return takes_json(body)


def takes_json(body: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": body}}}


class Body:
    def __init__(self, request: Request) -> None:
        self.declared_bytes = int(request.headers.get("content-length", 0))
        self._stream = request.stream()
        self._buffer = bytearray()

    async def peek(self, size: int) -> bytes:
        """The next `size` bytes or what is left, without consuming them."""
        while len(self._buffer) < size and (chunk := await self._next()):
            self._buffer += chunk
        return bytes(self._buffer[:size])

    async def _next(self) -> bytes:
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                return await anext(self._stream, b"")
        except TimeoutError:
            raise ClientDisconnect from None

    async def take(self, size: int) -> bytes:
        chunk = await self.peek(size)
        del self._buffer[:size]
        return chunk

    async def json(self) -> Any:
        text = await self.take(JSON_BYTES + 1)
        if len(text) > JSON_BYTES:
            raise TooLarge("too_large", f"body: JSON may have at most {JSON_BYTES:,} bytes.")
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidInput("invalid_json", f"body: it is not JSON. {error}.") from None

    async def parse[Fields: BaseModel](self, fields: type[Fields]) -> Fields:
        try:
            return fields.model_validate(await self.json())
        except ValidationError as error:
            faults = " ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'body'}: "
                f"{fault['msg'].removeprefix('Value error, ')}."
                for fault in error.errors()[:10]
            )
            known = ", ".join(fields.model_fields)
            raise InvalidInput("invalid_body", f"{faults} The body takes {known}.") from None


@dataclass(frozen=True)
class Upload:
    folder: Written
    sha256: str
    tail: bytes
    """The last few megabytes."""


def check_size(store: Store, size: int) -> None:
    limits = store.settings.limits
    if size > limits.upload_bytes:
        raise limits.refusal("upload_bytes", "body")


@asynccontextmanager
async def stored(store: Store, project: str, body: Body) -> AsyncIterator[Upload]:
    """The body in storage. It is removed again unless the block keeps it."""
    digest, size = hashlib.sha256(), 0
    tail: deque[bytes] = deque(maxlen=TAIL_CHUNKS)
    prefix = await run_in_threadpool(folders.stage_upload, store, project)
    reserve = partial(quotas.reserve, store, project, prefix)

    async def chunks(is_limited: bool) -> AsyncIterator[bytes]:
        nonlocal size
        while chunk := await body.take(CHUNK_BYTES):
            size += len(chunk)
            check_size(store, size)
            if is_limited and size > body.declared_bytes:
                # An outage need not end a long upload: the limit is checked again when it is kept.
                with suppress(Unavailable):
                    await run_in_threadpool(reserve, size)
            digest.update(chunk)
            tail.append(chunk)
            yield chunk

    try:
        is_limited = await run_in_threadpool(reserve, body.declared_bytes)
        with folders.renewing(store, prefix):
            await store.storage.put_stream(f"{prefix}/{folders.UPLOAD}", chunks(is_limited))
            await run_in_threadpool(store.storage.make_durable, prefix)
        yield Upload(Written(prefix, size), digest.hexdigest(), b"".join(tail))
    finally:
        # The block may have kept it, and its answer must stand. If not, the upload expires.
        with suppress(Unavailable):
            await run_in_threadpool(folders.abandon, store, prefix)
