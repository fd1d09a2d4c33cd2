"""A folder as a stream of tar bytes that depend on its files' names and contents alone.

Times, owners, modes and the folder's own name are left out, so the service stores the same folder
once. Nothing is compressed, since images already are.
"""

import io
import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from hkd.errors import InvalidInput

CHUNK = 1 << 20
_END = bytes(2 * tarfile.BLOCKSIZE)


class PackedFolder:
    """Links are followed here, because the service follows none. Hidden files stay behind.

    Making one walks the whole folder, so whatever cannot be sent is refused before a byte is.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.size = len(_END)
        self.hidden: set[str] = set()
        """Names that begin with a dot, such as `.git` and `.env`: they are not sent."""
        for _, name, size in self.files():
            self.size += _header_bytes(name, size) + size + len(_padding(size))
        if self.size == len(_END):
            raise InvalidInput(
                "no_images", f"{folder} holds no files. Name a folder of class folders of images."
            )

    def __iter__(self) -> Iterator[bytes]:
        # Small files share a chunk: a write to the socket for each would cost more than the read.
        chunk, sent = bytearray(), 0
        for piece in self._pieces():
            chunk += piece
            sent += len(piece)
            if sent + len(_END) > self.size:
                raise changed(self.folder)
            if len(chunk) >= CHUNK:
                yield bytes(chunk)
                chunk.clear()
        if sent + len(_END) != self.size:
            raise changed(self.folder)
        yield bytes(chunk) + _END

    def _pieces(self) -> Iterator[bytes]:
        for path, name, size in self.files():
            yield _header(name, size)
            yield from read_chunks(path, size)
            yield _padding(size)

    def files(self) -> Iterator[tuple[str, str, int]]:
        """The path of each, its name within the folder and its size."""
        return self._walk(self.folder, "", (self.folder.resolve(),))

    def _walk(
        self, folder: Path, prefix: str, above: tuple[Path, ...]
    ) -> Iterator[tuple[str, str, int]]:
        for name in sorted(entry.name for entry in os.scandir(folder)):
            if name.startswith("."):
                self.hidden.add(prefix + name)
                continue
            # Text, since a `Path` for each file would cost more than its `stat`.
            file = f"{folder}{os.sep}{name}"
            status = _status(file)
            if stat.S_ISREG(status.st_mode):
                yield file, prefix + name, status.st_size
                continue
            path = folder / name
            if not stat.S_ISDIR(status.st_mode):
                raise _unreadable(path, "it is neither a file nor a folder")
            if any(parent.is_relative_to(path.resolve()) for parent in above):
                raise _unreadable(path, "it links to a folder that contains it")
            yield from self._walk(path, f"{prefix}{name}/", (*above, path.resolve()))


def read_chunks(path: Path | str, size: int) -> Iterator[bytes]:
    """The `size` bytes of a file, which the receiver has been promised."""
    left = size
    with io.FileIO(path) as file:
        while chunk := file.read(min(CHUNK, left + 1)):
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
    if left:
        raise changed(path)


def changed(path: Path | str) -> InvalidInput:
    return InvalidInput(
        "changed_while_read", f"{path} changed during the upload. Try again once it is complete."
    )


def _status(file: str) -> os.stat_result:
    try:
        return os.stat(file)  # noqa: PTH116
    except OSError as error:
        path = Path(file)
        cause = "it is a broken link" if path.is_symlink() else str(error.strerror)
        raise _unreadable(path, cause) from None


def _unreadable(path: Path, cause: str) -> InvalidInput:
    return InvalidInput("unreadable_file", f"{path} cannot be read: {cause}. Mend or remove it.")


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _header_bytes(name: str, size: int) -> int:
    """Building a header takes longer than reading a small file, and most are one plain block."""
    is_plain = name.isascii() and len(name) <= tarfile.LENGTH_NAME and size < 8**11
    return tarfile.BLOCKSIZE if is_plain else len(_header(name, size))


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
