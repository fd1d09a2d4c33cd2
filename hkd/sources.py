"""Where a dataset may be fetched from, instead of being uploaded."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from hkd.errors import InvalidInput, suggestion

NAMED = {"cifar10": "uoft-cs/cifar10", "cifar100": "uoft-cs/cifar100"}

_BUCKET = re.compile(r"(?P<scheme>s3|gs|az)://(?P<bucket>[a-z0-9][a-z0-9._-]*)(?:/(?P<key>.*))?")
_UNSAFE = r"[\x00-\x1f\ud800-\udfff]|%00"
_HUB_PREFIX = "hf://datasets/"
_HUB = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/convert/parquet|\w[\w.-]*))?"
    r"(?P<folder>(?:/\w[\w.-]*)*)/?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubSource:
    repository: str
    revision: str | None = None
    folder: str = ""
    trusted: bool = False
    """Under an allowed root, so that the worker's Hugging Face token may be used for it."""


@dataclass(frozen=True)
class FolderSource:
    path: Path
    """A folder or an archive, with every link resolved."""


@dataclass(frozen=True)
class BucketSource:
    bucket: str
    """With its scheme: `s3://photos`."""
    key: str
    """An archive's key, or the prefix of a folder."""


Source = HubSource | FolderSource | BucketSource


def parse_source(text: str, allowed_roots: Sequence[str], private: Sequence[str] = ()) -> Source:
    """What `text` names.

    Folders and buckets must lie under one of `allowed_roots`, and neither in nor around `private`.
    """
    text = text.strip()
    if re.search(_UNSAFE, text) or len(text) > 2000:
        raise _unknown(text)
    if path := _path(text):
        if not any(path.is_relative_to(root) for root in map(_path, allowed_roots) if root):
            raise _not_allowed(text)
        places = filter(None, map(_path, private))
        if any(path.is_relative_to(place) or place.is_relative_to(path) for place in places):
            raise _private(text)
        return FolderSource(path)
    if bucket := _BUCKET.fullmatch(text):
        key = (bucket["key"] or "").rstrip("/")
        if {"", ".", ".."} & set(key.split("/") if key else ()) or not _under(text, allowed_roots):
            raise _not_allowed(text)
        if any(_under(text, [place]) or _under(place, [text]) for place in private):
            raise _private(text)
        return BucketSource(f"{bucket['scheme']}://{bucket['bucket']}", key)
    name = NAMED.get(text.lower().replace("-", ""), text.removeprefix(_HUB_PREFIX))
    if ".." not in name and (hub := _HUB.fullmatch(name)):
        trusted = _under(_HUB_PREFIX + hub["repository"], allowed_roots)
        return HubSource(hub["repository"], hub["revision"], hub["folder"].strip("/"), trusted)
    raise _unknown(text)


def check_root(root: str) -> str:
    """A root of any other form would allow nothing, and say nothing."""
    if not (
        root.startswith(("/", "file:///", _HUB_PREFIX)) or _BUCKET.fullmatch(root)
    ) or re.search(_UNSAFE, root):
        raise ValueError(
            f"give an absolute path, a bucket (s3://, gs://, az://) or {_HUB_PREFIX}OWNER"
        )
    return root


def _path(text: str) -> Path | None:
    if text.startswith("file:///"):
        text = unquote(text.removeprefix("file://"))
    # Unlike `Path.resolve`, `realpath` does not raise on a loop of links.
    return Path(os.path.realpath(text)) if Path(text).is_absolute() else None


def _under(url: str, roots: Sequence[str]) -> bool:
    return any(f"{url}/".startswith(f"{root.rstrip('/')}/") for root in roots if "://" in root)


def _not_allowed(text: str) -> InvalidInput:
    return InvalidInput(
        "source_not_allowed",
        f"source: {text!r} is not under a root that the operator has allowed. "
        "Upload the data instead, or ask the operator to allow its folder or bucket.",
    )


def _private(text: str) -> InvalidInput:
    return InvalidInput(
        "source_not_allowed",
        f"source: {text!r} holds files of the service itself. Name the data's own folder.",
    )


def _unknown(text: str) -> InvalidInput:
    shown = text[:200]
    return InvalidInput(
        "unknown_source",
        f"source: {shown!r} is not a source.{suggestion(shown, NAMED)} Give {', '.join(NAMED)}, "
        "a Hugging Face dataset id (owner/name), an absolute path, or a bucket (s3://, gs://, az://).",
    )
