"""Checks of an upload that the API can make at once, and that ingestion makes again."""

import re
from typing import Literal

from hkd.errors import InvalidInput

Container = Literal["zip", "tar", "gzip", "bzip2", "xz", "zstd", "parquet"]

HEAD_BYTES = 512

_MAGIC: dict[bytes, Container] = {
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PAR1": "parquet",
}
_MISTAKES = {
    b"Rar!": "a RAR archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"PK\x07\x08": "one part of a split zip",
    b"\xff\xd8\xff": "a single image",
    b"\x89PNG": "a single image",
    b"--": "a multipart form (with curl, use -T, not -F)",
    b"version https://git-lfs": "a Git LFS pointer",
}


def container(first_bytes: bytes) -> Container:
    """The kind of file that begins so. A compressed file is taken to hold a tar."""
    if first_bytes[257:262] == b"ustar":
        return "tar"
    for magic, kind in _MAGIC.items():
        if first_bytes.startswith(magic):
            return kind
    found = next(
        (what for magic, what in _MISTAKES.items() if first_bytes.startswith(magic)),
        "not an archive" if first_bytes else "empty",
    )
    raise InvalidInput(
        "not_an_archive",
        f"dataset: the file is {found}. Send a zip, a tar (plain, gzip, bzip2, xz or zstd) "
        "or a Parquet file.",
    )


def check_path(name: str) -> None:
    if ".." in re.split(r"[/\\]", name) or re.match(r"/|[A-Za-z]:/", name):
        raise InvalidInput(
            "unsafe_path",
            f"dataset: the path {name[:200]!r} leaves the archive. "
            "Pack the folder again, with relative paths.",
        )
