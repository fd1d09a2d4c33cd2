"""The files of a folder, a zip or a tar, one after another and within the limits."""

import bz2
import gzip
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self, cast

from hkd.archives import HEAD_BYTES, Container, check_path, container
from hkd.errors import InvalidInput
from hkd.limits import Limits
from hkd_core.ingest import zips
from hkd_core.ingest.notes import Notes, printable

Opener = Callable[[], IO[bytes]]
# The raw name, the size, and how to open it: None for a link, a device or the like.
# A folder's name ends with a slash.
_Member = tuple[bytes, int, Opener | None]

_LITTER = re.compile(
    r"(^|/)(\._[^/]*|__MACOSX|\.DS_Store|\.AppleDouble|\.Spotlight-V100|\.fseventsd|\.Trash[^/]*"
    r"|e?h?Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information|@eaDir|Icon\r"
    r"|\.thumbnails|\.ipynb_checkpoints|__pycache__|\.git[^/]*|\.cache|~\$[^/]*)(/|$)",
    re.IGNORECASE,
)
_LONGEST_PATH = 1024
_LONGEST_TAR_HEADER = 1 << 20
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RecursionError,
    ValueError,
    OSError,
)


@dataclass(frozen=True)
class Entry:
    """A file that can be read until the next entry is asked for."""

    path: str
    size: int
    opener: Opener

    def chunks(self, size: int = 1 << 20) -> Iterator[bytes]:
        with _reading(self.path), self.opener() as file:
            yield from iter(partial(file.read, size), b"")


class Tally:
    """Counts files and bytes against the limits."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._files = self._bytes = 0

    def add(self, files: int, size: int) -> None:
        self._files += files
        self._bytes += size
        self._limits.check(files=self._files, unpacked_bytes=self._bytes)


def entries(source: Path, limits: Limits, notes: Notes) -> Iterator[Entry]:
    """Every regular file, less system litter."""
    with _reading("it"):
        members, listed_cheaply = _members(source, limits)
        if listed_cheaply:
            # A first pass over the names alone makes a refusal quick.
            for _ in _checked(members(), limits, Notes()):
                pass
        yield from _checked(members(), limits, notes)


def _members(source: Path, limits: Limits) -> tuple[Callable[[], Iterator[_Member]], bool]:
    if source.is_dir():
        return partial(_walk, source, b""), True
    size = source.stat().st_size
    limits.check(upload_bytes=size)
    with source.open("rb") as file:
        kind = container(file.read(HEAD_BYTES))
    if kind == "parquet":
        return lambda: iter([(b"data.parquet", size, lambda: source.open("rb"))]), False
    if kind == "zip":
        return partial(zips.members, source, limits), True
    return partial(_untar, source, kind), False


def _checked(members: Iterator[_Member], limits: Limits, notes: Notes) -> Iterator[Entry]:
    tally = Tally(limits)
    for raw, size, opener in members:
        tally.add(1, size)
        path = _path(raw, notes)
        if raw.endswith((b"/", b"\\")) or _LITTER.search(path):
            continue
        if "/." in f"/{path}":
            notes.add("Hidden files were left out", path)
        elif opener is None:
            notes.add("Links and special files were not followed", path)
        else:
            yield Entry(path, size, opener)


def _path(raw: bytes, notes: Notes) -> str:
    try:
        name = raw.decode().replace("\\", "/")
    except UnicodeDecodeError:
        # Code page 437 is the zip format's own, and keeps any two names apart.
        name = raw.decode("cp437")
        # In Shift JIS and GBK, a backslash can be the second half of a character.
        name = name if "/" in name else name.replace("\\", "/")
        notes.add("Names that are not UTF-8 may be misspelt (pack them again as UTF-8)", name)
    check_path(name)
    if len(name) > _LONGEST_PATH:
        raise InvalidInput(
            "unsafe_path",
            f"dataset: the path {printable(name)} is over {_LONGEST_PATH} characters. Shorten it.",
        )
    return "/".join(part for part in name.split("/") if part not in ("", "."))


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        # `strerror` leaves out the server's path.
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(
            "unreadable_archive",
            f"dataset: {printable(what)} cannot be read ({printable(str(cause))}). "
            "Check that the data is whole and readable, then send it again.",
        ) from error


def _walk(folder: Path, prefix: bytes) -> Iterator[_Member]:
    with os.scandir(folder) as children:
        for child in children:
            name = prefix + os.fsencode(child.name)
            if child.is_dir(follow_symlinks=False):
                yield name + b"/", 0, None
                if not _LITTER.search(child.name):
                    yield from _walk(folder / child.name, name + b"/")
            elif child.is_file(follow_symlinks=False):
                yield name, child.stat().st_size, partial(_open_unlinked, child.path)
            else:
                yield name, 0, None


def _open_unlinked(path: str) -> IO[bytes]:
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb")


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the archive's end, and says nothing."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"not a whole tar: {error}") from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile's hook for subclasses. It reads long names and pax headers into memory whole.
        if self.size < 0 or (not self.isreg() and self.size > _LONGEST_TAR_HEADER):
            raise tarfile.ReadError("a tar header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


def _untar(source: Path, kind: Container) -> Iterator[_Member]:
    with (
        _decompressed(source, kind) as stream,
        tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader, encoding="utf-8") as tar,
    ):
        while member := tar.next():
            # tarfile would keep every header.
            tar.members.clear()  # type: ignore[attr-defined]
            name = member.name.encode(errors="surrogateescape") + b"/" * member.isdir()
            opener = cast(Opener, partial(tar.extractfile, member))
            yield name, member.size, opener if member.isreg() else None
        # The compressor's checksum lies past the tar's padding.
        stream.read(_LONGEST_TAR_HEADER)


def _decompressed(source: Path, kind: Container) -> IO[bytes]:
    if kind == "zstd":
        import pyarrow

        return cast(IO[bytes], pyarrow.input_stream(source, compression="zstd"))
    openers: dict[str, Any] = {"tar": open, "gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
    return cast(IO[bytes], openers[kind](source, "rb"))
