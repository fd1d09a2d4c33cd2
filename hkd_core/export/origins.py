"""Where a job's models got their starting weights, and under which licences."""

from typing import Literal

from pydantic import BaseModel

from hkd_core.weights.architecture import published_config


class Origin(BaseModel):
    name: str
    source: Literal["timm", "user", "random"]
    license: str | None = None
    """As timm gives it."""


def origin(name: str, *, users: bool, pretrained: bool) -> Origin:
    """A user's weights are an upload, a finished job or a module."""
    if users or not pretrained:
        return Origin(name=name, source="user" if users else "random")
    config = published_config(name)
    tagged = ".".join(filter(None, [config.architecture, config.tag]))
    return Origin(name=tagged, source="timm", license=config.license or None)
