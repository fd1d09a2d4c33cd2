"""A folder as a stream of tar bytes that depend on its files' names and contents alone.

Times, owners, modes and the folder's own name are left out, so the service stores the same folder
once. Nothing is compressed, since images already are.
"""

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
        for _, name, size in self._files():
            self.size += len(_header(name, size)) + size + len(_padding(size))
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
        for path, name, size in self._files():
            yield _header(name, size)
            yield from read_chunks(path, size)
            yield _padding(size)

    def _files(self) -> Iterator[tuple[Path, str, int]]:
        return self._walk(self.folder, "", (self.folder.resolve(),))

    def _walk(
        self, folder: Path, prefix: str, above: tuple[Path, ...]
    ) -> Iterator[tuple[Path, str, int]]:
        for name in sorted(entry.name for entry in os.scandir(folder)):
            if name.startswith("."):
                self.hidden.add(prefix + name)
                continue
            path = folder / name
            status = _status(path)
            if stat.S_ISREG(status.st_mode):
                yield path, prefix + name, status.st_size
            elif not stat.S_ISDIR(status.st_mode):
                raise _unreadable(path, "it is neither a file nor a folder")
            elif any(parent.is_relative_to(path.resolve()) for parent in above):
                raise _unreadable(path, "it links to a folder that contains it")
            else:
                yield from self._walk(path, f"{prefix}{name}/", (*above, path.resolve()))


def read_chunks(path: Path, size: int) -> Iterator[bytes]:
    """The `size` bytes of a file, which the receiver has been promised."""
    left = size
    with path.open("rb") as file:
        while chunk := file.read(min(CHUNK, left + 1)):
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
    if left:
        raise changed(path)


def changed(path: Path) -> InvalidInput:
    return InvalidInput(
        "changed_while_read", f"{path} changed during the upload. Try again once it is complete."
    )


def _status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:
        cause = "it is a broken link" if path.is_symlink() else str(error.strerror)
        raise _unreadable(path, cause) from None


def _unreadable(path: Path, cause: str) -> InvalidInput:
    return InvalidInput("unreadable_file", f"{path} cannot be sent: {cause}. Mend or remove it.")


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
