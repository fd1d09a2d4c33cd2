"""One poll of the database for all event streams.

Streams that have seen the same events of a job wait for the same bytes, so a job's news is read
and formatted once for all of them. Nothing is buffered: a slow reader asks again from its place.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass, field

from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from hkd_api.reads import read
from hkd_store import events
from hkd_store.database import Unavailable
from hkd_store.events import Cursor, Tail
from hkd_store.store import Store

# Each poll with news costs a write for each stream, so many streams get their events in fewer lots.
POLL_SECONDS_A_STREAM = 0.0025
LEAST_POLL_SECONDS = 0.1
MOST_POLL_SECONDS = 0.5
KEEPALIVE_SECONDS = 15


@dataclass(frozen=True)
class _News:
    text: bytes
    next: Cursor | None
    """None ends the stream."""
    has_more: bool = False


@dataclass
class _Wait:
    deadline: float
    over: asyncio.Event = field(default_factory=asyncio.Event)
    news: _News = _News(b"", None)

    def end(self, news: _News) -> None:
        self.news = news
        self.over.set()


class Streams:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waits: dict[Cursor, _Wait] = {}
        self._poller: asyncio.Task[None] | None = None
        self._open = 0
        self._closed = False

    async def follow(self, start: Cursor) -> AsyncGenerator[bytes]:
        """Server-sent events from `start` until the job ends."""
        news = _News(b"", start, has_more=True)
        self._open += 1
        try:
            while (cursor := news.next) and not self._closed:
                stored = await self._read([cursor]) if news.has_more else {}
                news = stored.get(cursor) or await self._wait(cursor)
                yield news.text
        finally:
            self._open -= 1

    def close(self) -> None:
        """End every stream, within one poll."""
        self._closed = True

    async def _wait(self, cursor: Cursor) -> _News:
        if cursor not in self._waits:
            self._waits[cursor] = _Wait(time.monotonic() + KEEPALIVE_SECONDS)
        if self._poller is None:
            self._poller = asyncio.create_task(self._poll())
        wait = self._waits[cursor]
        await wait.over.wait()
        return wait.news

    async def _poll(self) -> None:
        try:
            while self._waits and not self._closed:
                pause = self._open * POLL_SECONDS_A_STREAM
                await asyncio.sleep(min(max(pause, LEAST_POLL_SECONDS), MOST_POLL_SECONDS))
                found, now = await self._read(list(self._waits)), time.monotonic()
                for cursor, wait in list(self._waits.items()):
                    # The deadline also clears away a wait whose readers have all gone.
                    if cursor in found or now >= wait.deadline:
                        del self._waits[cursor]
                        wait.end(found.get(cursor) or _News(KEEPALIVE_COMMENT, cursor))
        finally:
            # After a shutdown or an unforeseen error, the streams end and clients connect again.
            self._poller = None
            while self._waits:
                self._waits.popitem()[1].over.set()

    async def _read(self, cursors: Collection[Cursor]) -> dict[Cursor, _News]:
        try:
            tails = await read(events.tails, self._store, cursors)
        except Unavailable:
            return {}
        return {cursor: _format(cursor, tail) for cursor, tail in tails.items()}


def _format(cursor: Cursor, tail: Tail) -> _News:
    text = b"".join(
        format_sse_event(id=str(seq), event=type, data_str=data) for seq, type, data in tail.events
    )
    following = None if tail.is_last else cursor._replace(after=tail.events[-1][0])
    return _News(text, following, has_more=len(tail.events) == events.BATCH)
