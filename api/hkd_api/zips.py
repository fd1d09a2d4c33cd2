"""What the end of a zip shows at submission. Ingestion checks all of it again, for any archive."""

import zipfile
from io import BytesIO

from hkd.archives import check_path
from hkd.errors import InvalidInput
from hkd.limits import Limits

# The end record, and the longest comment that can follow it (PKWARE's APPNOTE, 4.3.16).
_END_BYTES = 22 + 0xFFFF


def check_zip_tail(tail: bytes, limits: Limits) -> None:
    """Refuse a zip that is cut short or, if its directory fits in `tail`, that lists too much."""
    if b"PK\x05\x06" not in tail[-_END_BYTES:]:
        raise InvalidInput(
            "unreadable_archive",
            "dataset: the zip's end is missing. Check that the file is whole, then send it again.",
        )
    try:
        members = zipfile.ZipFile(BytesIO(tail)).infolist()
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return
    limits.check(files=len(members))
    for member in members:
        check_path(member.filename)
