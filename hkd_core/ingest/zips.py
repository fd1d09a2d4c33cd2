"""A zip's members, read one at a time.

`zipfile.ZipFile` loads the whole directory first, so its memory grows with the number of files and
no limit can be checked until it is done. The records here are those of PKWARE's APPNOTE, 4.3.
"""

import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from hkd.errors import InvalidInput
from hkd.limits import Limits

_END = struct.Struct("<4s6xH2L2x")
_END64 = struct.Struct("<4s28x3Q")
_END64_LOCATOR_BYTES = 20
_DIRECTORY_ENTRY = struct.Struct("<4s4x2H4x3L3H4x2L")
_LOCAL_HEADER = struct.Struct("<4s22x2H")
_LONGEST_COMMENT = 0xFFFF
_IN_ZIP64_FIELD = 0xFFFFFFFF
_ZIP64_FIELD = 0x0001
_UNICODE_PATH_FIELD = 0x7075
_ENCRYPTED = 0x1


def members(
    path: Path, limits: Limits
) -> Iterator[tuple[bytes, int, Callable[[], IO[bytes]] | None]]:
    """Each member's raw name, size and opener; a link has no opener."""
    with path.open("rb") as directory, path.open("rb") as contents:
        count, start, end = _find_directory(directory)
        limits.check(files=count)
        directory.seek(start)
        packed = 0
        while directory.tell() < end:
            name, info = _read_entry(directory)
            packed += info.compress_size
            if packed > start or info.header_offset > start:
                raise zipfile.BadZipFile("the zip's members overlap")
            link = stat.S_ISLNK(info.external_attr >> 16)
            yield name, info.file_size, None if link else partial(_open, contents, info)


def _find_directory(file: IO[bytes]) -> tuple[int, int, int]:
    """The number of entries, and where the directory starts and ends."""
    tail = file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_COMMENT - _END.size))
    found = file.read().rfind(b"PK\x05\x06")
    if found < 0:
        raise zipfile.BadZipFile("the zip's end is missing")
    end = file.seek(tail + found)
    count, size, start = _read(file, _END, b"PK\x05\x06")
    end64 = end - _END64_LOCATOR_BYTES - _END64.size
    file.seek(max(0, end64))
    if file.read(4) == b"PK\x06\x06":
        end = file.seek(end64)
        count, size, start = _read(file, _END64, b"PK\x06\x06")
    if start + size != end:
        raise zipfile.BadZipFile("the zip's directory is not where its end says")
    return count, start, end


def _read_entry(file: IO[bytes]) -> tuple[bytes, zipfile.ZipInfo]:
    flags, method, crc, packed, size, *lengths, attributes, offset = _read(
        file, _DIRECTORY_ENTRY, b"PK\x01\x02"
    )
    name, extra, _comment = map(file.read, lengths)
    if flags & _ENCRYPTED:
        raise InvalidInput(
            "unsupported_archive", "dataset: the zip has a password. Pack it again without one."
        )
    # zipfile inflates the other methods with no bound on memory.
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidInput(
            "unsupported_archive",
            f"dataset: the zip is compressed with {zipfile.compressor_names.get(method, method)}. "  # type: ignore[attr-defined]
            "Pack it again with Deflate, the usual method, or as a tar.",
        )
    fields = dict(_extra_fields(extra))
    wide = fields.get(_ZIP64_FIELD, b"")
    values = (int.from_bytes(wide[at : at + 8], "little") for at in (0, 8, 16))
    info = zipfile.ZipInfo()
    info.file_size, info.compress_size, info.header_offset = (
        next(values) if value == _IN_ZIP64_FIELD else value for value in (size, packed, offset)
    )
    info.compress_type, info.CRC, info.external_attr = method, crc, attributes
    unicode_path = fields.get(_UNICODE_PATH_FIELD, b"")
    if unicode_path[1:5] == zlib.crc32(name).to_bytes(4, "little"):
        name = unicode_path[5:]
    info.filename = name.decode(errors="replace")
    return name, info


def _extra_fields(extra: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<2H", extra, at)
        yield kind, extra[at + 4 : at + 4 + length]
        at += 4 + length


def _open(file: IO[bytes], info: zipfile.ZipInfo) -> IO[bytes]:
    file.seek(info.header_offset)
    file.seek(sum(_read(file, _LOCAL_HEADER, b"PK\x03\x04")), os.SEEK_CUR)
    # It inflates no more than the declared size, and checks the CRC.
    return cast(IO[bytes], zipfile.ZipExtFile(file, "r", info))


def _read(file: IO[bytes], record: struct.Struct, signature: bytes) -> tuple[Any, ...]:
    data = file.read(record.size)
    if len(data) < record.size or not data.startswith(signature):
        raise zipfile.BadZipFile("one of the zip's records is damaged")
    return record.unpack(data)[1:]
