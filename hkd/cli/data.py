"""The DATA argument: a folder, an archive, a dataset's id or a source, made a ready dataset."""

import re
from pathlib import Path
from typing import Annotated

import typer

from hkd.archives import HEAD_BYTES, container
from hkd.cli.progress import Stages
from hkd.cli.terminal import note
from hkd.client import Client
from hkd.errors import InvalidInput, listing
from hkd.packing import PackedFolder
from hkd.resources import Dataset
from hkd.sources import parse_source

DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A folder, an archive, a Parquet file, a dataset's id, or a source such as cifar10.",
    ),
]
Data = PackedFolder | Path | str
"""Something to upload, or the text of an id or a source."""

_ID = re.compile(r"ds_[0-9a-f]+")


def locate(text: str) -> Data:
    """What `text` names, checked as far as it can be without a service."""
    if not text.strip():
        # As a path it would be the working folder, which nobody asked to upload.
        raise InvalidInput("no_such_file", "DATA is empty. Name a folder or an archive.")
    path = Path(text).expanduser()
    if path.is_dir():
        folder = PackedFolder(path)
        if folder.hidden:
            note(f"Hidden, and so not sent: {listing(sorted(folder.hidden), 5)}")
        return folder
    if path.is_file():
        with path.open("rb") as file:
            container(file.read(HEAD_BYTES))
        return path
    if _ID.fullmatch(text):
        return text
    # `photos/trian` has the form of a Hugging Face id, but is a slip if `photos` is here.
    if not path.is_absolute() and Path(path.parts[0]).exists():
        raise _missing(text, "To name a Hugging Face dataset, put hf://datasets/ before its id.")
    try:
        parse_source(text, allowed_roots=[text])
    except InvalidInput as error:
        raise _missing(text, f"As a {error}") from None
    return text


def prepare(client: Client, data: Data, name: str | None = None) -> Dataset:
    with Stages() as stages:
        if not isinstance(data, str):
            dataset = client.upload_dataset(data, name, progress=stages.uploading)
        elif _ID.fullmatch(data):
            dataset = client.dataset(data)
        else:
            try:
                dataset = client.import_dataset(data, name)
            except InvalidInput as error:
                raise _missing(data, f"As a {error}") from None

        def reading(dataset: Dataset) -> None:
            count = sum(dataset.splits.values()) or dataset.images_read
            stages.show("ingesting", detail=f"{count:,} images" if count else "")

        return client.wait(dataset, progress=reading)


def _missing(text: str, more: str) -> InvalidInput:
    return InvalidInput("no_such_file", f"DATA: there is no file or folder {text!r} here. {more}")
