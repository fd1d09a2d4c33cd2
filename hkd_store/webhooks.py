"""The addresses that a project wants told when its jobs end."""

import base64
import re
import secrets
from collections.abc import Collection

import httpx
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hkd.errors import InvalidInput, NotFound, TooMany
from hkd.resources import Page
from hkd.team import Delivery, NewWebhook, Webhook
from hkd_store import pages, subjects
from hkd_store.store import Store
from hkd_store.tables import DeliveryRow, WebhookRow, new_id

MOST = 10
_STANDARD_PORTS = {"http": 80, "https": 443}


def allowed_address(url: str, hosts: Collection[str]) -> httpx.URL:
    """Parsed by the library that will send to it, so that the two cannot read it differently."""
    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, ValueError):
        address = httpx.URL()
    if address.scheme not in _STANDARD_PORTS or not address.raw_host or address.userinfo:
        raise InvalidInput("invalid_url", "url: give an http or https address with no user name.")
    # httpx leaves a standard port out.
    place = address.netloc.decode()
    spellings = {place}
    if address.port is None:
        spellings.add(f"{place}:{_STANDARD_PORTS[address.scheme]}")
    if spellings.isdisjoint(hosts):
        raise InvalidInput(
            "host_not_allowed",
            f"url: the operator has not allowed {place}. Ask for it to be added to "
            "HKD_WEBHOOK_HOSTS.",
        )
    return address


def add(store: Store, project: str, url: str) -> NewWebhook:
    allowed_address(url, store.settings.webhook_hosts)
    with store.database.write() as session:
        subjects.lock_project(session, project)
        count = select(func.count()).select_from(WebhookRow).filter_by(project=project)
        if session.scalars(count).one() >= MOST:
            raise TooMany("too_many_webhooks", f"url: a project may have {MOST}. Delete one first.")
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        row = WebhookRow(id=new_id("wh"), project=project, url=url, secret=secret)
        session.add(row)
    return NewWebhook.model_validate(row, from_attributes=True)


def page(store: Store, project: str, after: str | None, limit: int) -> Page[Webhook]:
    with store.database.read() as session:
        rows, following = pages.newest_first(session, WebhookRow, after, limit, project=project)
    items = [Webhook.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next=following)


def deliveries(
    store: Store, project: str, id: str, after: str | None, limit: int
) -> Page[Delivery]:
    with store.database.read() as session:
        _find(session, project, id)
        rows, following = pages.newest_first(session, DeliveryRow, after, limit, webhook_id=id)
    items = [Delivery.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next=following)


def delete(store: Store, project: str, id: str) -> None:
    with store.database.write() as session:
        subjects.lock_project(session, project)
        session.delete(_find(session, project, id))


def _find(session: Session, project: str, id: str) -> WebhookRow:
    row = session.get(WebhookRow, id) if re.fullmatch(subjects.ID, id) else None
    if row is None or row.project != project:
        raise NotFound(
            "webhook_not_found",
            f"id: there is no webhook {id[:200]!r}. GET /webhooks lists their ids.",
        )
    return row
