"""What a shared service adds to `hkd.resources`: projects, keys, workers, weights, webhooks."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hkd.resources import Resource
from hkd.sources import check_root
from hkd.spec import Name, Section

KEY_PREFIX = "hkd_"
# A project's name is also a folder's, in storage and in workers' caches.
PROJECT_NAME = r"^[a-z0-9][a-z0-9_-]{0,62}$"

ProjectName = Annotated[str, Field(pattern=PROJECT_NAME)]
Root = Annotated[str, Field(max_length=2000), AfterValidator(check_root)]
JobCount = Annotated[int, Field(ge=0, le=10**6, strict=True)]
DeliveryStatus = Literal["pending", "delivered", "failed"]


class ProjectSettings(Section):
    """A field that is left out stays as it is, and null lifts a limit."""

    max_running_jobs: JobCount | None = None
    max_queued_jobs: JobCount | None = None
    max_stored_bytes: Annotated[int, Field(ge=0, le=2**53, strict=True)] | None = None
    import_roots: list[Root] = Field([], max_length=100)
    """Folders and buckets that its datasets' sources may lie under."""


class Project(Resource):
    name: str
    max_running_jobs: int | None
    max_queued_jobs: int | None
    max_stored_bytes: int | None
    import_roots: list[str]
    running_jobs: int
    queued_jobs: int
    stored_bytes: int
    created_at: datetime


class KeyRequest(Section):
    name: Name
    """Who or what will use it."""
    project: ProjectName
    """It is made if it is new."""


class Key(Resource):
    id: str
    name: str
    project: str
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    key: str = Field(repr=False)
    """Shown this once."""


class Assignment(Resource):
    project: str
    subject: str
    """The id of a job, a dataset or a model."""


class Worker(Resource):
    name: str
    host: str
    version: str
    devices: int
    """The most `training.devices` that it takes: its machine's GPUs or, with none, its cores."""
    gpus: list[str]
    """The models of its own. Empty on the CPU."""
    running: list[Assignment]
    started_at: datetime


class Pretrained(Resource):
    """Published weights in the service's storage, which workers need not download."""

    name: str
    bytes: int
    sha256: str
    created_at: datetime


class WebhookRequest(Section):
    url: Annotated[str, Field(max_length=2000, pattern=r"^[!-~]+$")]
    """On a host that the operator has allowed."""


class Webhook(Resource):
    id: str
    url: str
    created_at: datetime


class NewWebhook(Webhook):
    secret: str = Field(repr=False)
    """Verifies its messages' signatures. Shown this once."""


class Delivery(Resource):
    id: str
    """The message's `webhook-id` header."""
    job_id: str
    status: DeliveryStatus
    tries: int
    error: str | None
    """Why the last try failed."""
    created_at: datetime
