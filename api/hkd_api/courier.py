"""Sends webhooks' messages, signed as Standard Webhooks. Any number of API processes may."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
import structlog
from fastapi.concurrency import run_in_threadpool
from standardwebhooks import Webhook

from hkd.errors import InvalidInput
from hkd_store import deliveries, webhooks
from hkd_store.database import Unavailable
from hkd_store.deliveries import Message
from hkd_store.store import Store
from hkd_store.tables import now

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 15
AT_ONCE = 50

log = structlog.get_logger()


@asynccontextmanager
async def delivering(store: Store) -> AsyncIterator[None]:
    # An embedded service may not last until a try ends.
    if store.scope or not store.settings.webhook_hosts:
        yield
        return
    # A bare transport follows no redirect, keeps no cookie and uses no proxy.
    async with httpx.AsyncHTTPTransport() as transport, asyncio.TaskGroup() as group:
        rounds = group.create_task(_keep_delivering(store, transport))
        yield
        rounds.cancel()


async def _keep_delivering(store: Store, transport: httpx.AsyncHTTPTransport) -> None:
    """A slow receiver holds up only its own messages."""
    sending: set[asyncio.Task[None]] = set()
    async with asyncio.TaskGroup() as group:
        while True:
            try:
                due = await run_in_threadpool(deliveries.claim_due, store, AT_ONCE - len(sending))
            except Unavailable:
                due = []
            except Exception:
                log.exception("could not look for webhooks to send")
                due = []
            for message in due:
                sending.add(task := group.create_task(_deliver(store, transport, message)))
                task.add_done_callback(sending.discard)
            await asyncio.sleep(POLL_SECONDS)


async def _deliver(store: Store, transport: httpx.AsyncHTTPTransport, message: Message) -> None:
    """Neither the log nor the error holds the address, which often has a token in it."""
    error: str | None
    status = None
    try:
        status = await _send(store, transport, message)
        error = None if httpx.codes.is_success(status) else f"It answered {status}."
    except InvalidInput:
        error = "Its host is no longer allowed."
    except TimeoutError:
        error = f"It did not answer within {TIMEOUT_SECONDS} s."
    except Exception as failure:  # Besides httpx's own, there are the resolver's and TLS's.
        error = f"It could not be reached: {type(failure).__name__}."
    about = log.bind(delivery=message.id, subject=message.job_id, tries=message.tries)
    try:
        retry = status != httpx.codes.GONE
        await run_in_threadpool(deliveries.settle, store, message, error, retry=retry)
    except Exception as failure:
        about.warning(
            "could not record a webhook's try, so it will be repeated", cause=repr(failure)
        )
    if error:
        about.warning("webhook not delivered", cause=error)
    else:
        about.info("webhook delivered")


async def _send(store: Store, transport: httpx.AsyncHTTPTransport, message: Message) -> int:
    address = webhooks.allowed_address(message.url, store.settings.webhook_hosts)
    sent = now()
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "hkd",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(message.secret).sign(message.id, sent, message.body),
    }
    request = httpx.Request("POST", address, headers=headers, content=message.body)
    # httpx's timeouts are for each read, so a slow drip would never meet one.
    async with asyncio.timeout(TIMEOUT_SECONDS):
        response = await transport.handle_async_request(request)
        await response.aclose()
    return response.status_code
