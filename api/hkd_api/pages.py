"""Pages of the lists that are held whole, in the order of their names."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import Query

from hkd.catalogue import Architecture
from hkd.resources import Artifact, MethodInfo, Page
from hkd.team import Pretrained, Project, Worker

AfterName = Annotated[str, Query(description="`next` of the page before.")]


def page_by_name[Named: (Architecture, Artifact, MethodInfo, Pretrained, Project, Worker)](
    items: Iterable[Named], after: str, limit: int
) -> Page[Named]:
    found = sorted((item for item in items if item.name > after), key=lambda item: item.name)
    return Page(items=found[:limit], next=found[limit - 1].name if len(found) > limit else None)
