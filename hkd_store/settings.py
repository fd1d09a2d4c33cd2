"""The service's settings, read from `HKD_*` environment variables."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_settings import NoDecode
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from hkd.errors import InvalidInput
from hkd.limits import CACHE_BYTES, DEFAULT_LIMITS, GB, MAX_PIXELS, Limits
from hkd.settings import ClientSettings

IN_PROCESS = "memory://"
"""The broker of an API and a worker that share a process."""


class Settings(ClientSettings):
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    storage_url: str | None = None
    import_roots: Annotated[list[str], NoDecode] = Field([])
    """Folders and buckets that the default project's sources may lie under."""
    allowed_weights: Annotated[list[str], NoDecode] = Field(["*"])
    """Patterns of the published weights that jobs may name, as `architecture.tag`."""
    webhook_hosts: Annotated[list[str], NoDecode] = Field([])
    """`host`, for the standard ports, or `host:port`."""
    max_upload_bytes: int = Field(DEFAULT_LIMITS.upload_bytes, gt=0)
    max_unpacked_bytes: int = Field(DEFAULT_LIMITS.unpacked_bytes, gt=0)
    max_files: int = Field(DEFAULT_LIMITS.files, gt=0)
    max_pixels: int = Field(DEFAULT_LIMITS.pixels, gt=0, le=MAX_PIXELS)
    cache_bytes: int = Field(CACHE_BYTES, ge=0)
    """Of a worker's disk, for each project's stored teacher outputs."""
    copies_bytes: int = Field(100 * GB, ge=0)
    """Of a worker's disk, for copies of what it has fetched from a bucket."""
    students_bytes: int = Field(500_000_000, gt=0)
    """Of the ONNX files that one API process keeps loaded for predictions."""
    lease_seconds: float = Field(15, gt=0)
    """How long a silent worker keeps its task."""
    renew_seconds: float = Field(3, gt=0)
    poll_seconds: float = Field(1, gt=0)
    """How often an idle worker looks for work that no message announced."""
    stop_seconds: float = Field(25, ge=0)
    """How long a job may take to save a checkpoint when its worker is told to stop."""
    stall_seconds: float = Field(300, gt=0)
    """How long a task may show no progress, or take to pause, before its process is killed."""
    max_crashes: int = Field(3, ge=1)
    """Crashes since its last checkpoint at which a task fails."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    @field_validator("import_roots", "allowed_weights", "webhook_hosts", mode="before")
    @classmethod
    def _split_at_commas(cls, items: Any) -> Any:
        if isinstance(items, str):
            return [item.strip() for item in items.split(",") if item.strip()]
        return items

    @field_validator("webhook_hosts")
    @classmethod
    def _bare_hosts(cls, hosts: list[str]) -> list[str]:
        if not all(re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(:\d+)?", host, re.ASCII) for host in hosts):
            raise ValueError("each should be a host or host:port, with no scheme, path or wildcard")
        return [host.lower() for host in hosts]

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _any_case(cls, choice: str) -> str:
        return choice.lower()

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: str | None) -> str | None:
        if url and not url.startswith(("postgresql:", "postgresql+", "postgres:", "sqlite:///")):
            raise ValueError("it should start with postgresql:// or sqlite:///")
        try:
            make_url(url or "sqlite://")
        except (ArgumentError, ValueError):
            raise ValueError("it should look like postgresql://user:password@host/name") from None
        return url

    @field_validator("broker_url")
    @classmethod
    def _known_broker(cls, url: str | None) -> str | None:
        if url and not url.startswith(("redis://", "rediss://", "redis+socket://", IN_PROCESS)):
            raise ValueError("it should start with redis:// or rediss://")
        return url

    @field_validator("storage_url")
    @classmethod
    def _known_storage(cls, url: str | None) -> str | None:
        if url and not url.startswith(("file:///", "s3://")):
            raise ValueError("it should start with file:/// or s3://")
        return url

    @model_validator(mode="after")
    def _renews_in_time(self) -> Self:
        if self.lease_seconds < 2 * self.renew_seconds:
            raise ValueError("HKD_LEASE_SECONDS should be at least twice HKD_RENEW_SECONDS")
        return self

    @property
    def database(self) -> URL:
        if not self.database_url:
            return URL.create("sqlite", database=str(self.home / "hkd.sqlite"))
        url = make_url(self.database_url)
        return url if url.drivername == "sqlite" else url.set(drivername="postgresql+psycopg")

    @property
    def scratch(self) -> Path:
        return self.home / "scratch"

    @property
    def cache(self) -> Path:
        return self.home / "cache"

    @property
    def copies(self) -> Path:
        return self.home / "copies"

    @property
    def limits(self) -> Limits:
        return Limits(
            upload_bytes=self.max_upload_bytes,
            unpacked_bytes=self.max_unpacked_bytes,
            files=self.max_files,
            pixels=self.max_pixels,
        )


def load_settings() -> Settings:
    """Names a bad variable without showing its value, which may hold a password."""
    try:
        return Settings()
    except ValidationError as error:
        faults = [
            "".join(f"HKD_{str(name).upper()}: " for name in fault["loc"][:1])
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        ]
        raise InvalidInput("invalid_setting", ". ".join(faults) + ".") from None
