"""/webhooks"""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.resources import Page
from hkd.team import Delivery, NewWebhook, Webhook, WebhookRequest
from hkd_api.body import Body, takes
from hkd_api.dependencies import After, Limit, Project, TheStore
from hkd_store import webhooks

router = APIRouter(prefix="/webhooks", tags=["webhooks"])


@router.post(
    "", status_code=201, openapi_extra=takes(WebhookRequest, url="http://127.0.0.1:9000/hkd")
)
async def create_webhook(
    store: TheStore, project: Project, request: Request, response: Response
) -> NewWebhook:
    """It is told of each of the project's jobs that ends. Only this answer holds its secret."""
    response.headers["Cache-Control"] = "no-store"
    url = (await Body(request).parse(WebhookRequest)).url
    return await run_in_threadpool(webhooks.add, store, project, url)


@router.get("")
def list_webhooks(
    store: TheStore, project: Project, after: After = None, limit: Limit = 100
) -> Page[Webhook]:
    return webhooks.page(store, project, after, limit)


@router.get("/{id}/deliveries")
def list_deliveries(
    store: TheStore, project: Project, id: str, after: After = None, limit: Limit = 100
) -> Page[Delivery]:
    """The last week's messages, and how each has fared."""
    return webhooks.deliveries(store, project, id, after, limit)


@router.delete("/{id}", status_code=204)
def delete_webhook(store: TheStore, project: Project, id: str) -> None:
    """Its pending messages go with it."""
    webhooks.delete(store, project, id)
