"""Brings a source's files to this machine."""

import re
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path, PurePosixPath

from hkd.errors import InvalidInput, TooLarge, listing
from hkd.images import IMAGE_SUFFIX
from hkd.limits import Limits
from hkd.sources import BucketSource, FolderSource, HubSource, Source
from hkd_core.hub import bound_hub_timeout
from hkd_core.ingest.notes import printable
from hkd_core.ingest.split_names import split_mentioned

_CONNECTIONS = 8
_PIECE_BYTES = 8 << 20
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)


def fetch(source: Source, scratch: Path, limits: Limits) -> Path:
    """A file or folder for `ingest`. Downloads go under `scratch`; a folder is read in place."""
    if isinstance(source, FolderSource):
        return _folder(source.path)
    if isinstance(source, BucketSource):
        return _bucket(source, scratch / "source", limits)
    return _hub(source, scratch / "source", limits)


def _folder(path: Path) -> Path:
    try:
        # A link may have been put in since the path was checked against the allowed roots.
        if path.resolve(strict=True) == path and (path.is_dir() or path.is_file()):
            return path
    except (OSError, RuntimeError):
        pass
    raise _unavailable(str(path), "Check the path, and that the workers can read it.")


def _bucket(source: BucketSource, folder: Path, limits: Limits) -> Path:
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    def download(key: str) -> None:
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        with (folder / key).open("wb") as file:
            # In pieces, since obstore's timeout is for a whole response.
            for start in range(0, keys[key], _PIECE_BYTES):
                end = min(keys[key], start + _PIECE_BYTES)
                file.write(store.get_range(key, start=start, end=end))

    url = f"{source.bucket}/{source.key}"
    try:
        store = from_url(source.bucket)
        # obstore lists by whole path segments: `photos` does not take in `photos-private`.
        objects = (item for page in store.list(source.key or None) for item in page)
        keys = _within(((item["path"], item["size"]) for item in objects), limits)
        if not keys:
            keys = _within([(source.key, store.head(source.key)["size"])], limits)
        parents = {parent.as_posix() for key in keys for parent in PurePosixPath(key).parents}
        # Consoles mark a folder with an empty object of its name.
        _download(download, (key for key in keys if keys[key] and key not in parents), folder)
        (folder / source.key).stat()
    except (BaseError, FileNotFoundError, PermissionError) as error:
        raise _unavailable(url, "Check that it exists, and the workers' credentials.") from error
    return folder / source.key


def _hub(source: HubSource, folder: Path, limits: Limits) -> Path:
    from huggingface_hub import HfApi, RepoFile

    bound_hub_timeout()
    api = HfApi(token=None if source.trusted else False)
    name = source.repository
    try:
        # One commit for all files, should the dataset change during the download.
        commit = api.dataset_info(name, revision=source.revision).sha
        tree = api.list_repo_tree(
            name, source.folder or None, recursive=True, revision=commit, repo_type="dataset"
        )
        sizes = {file.path: file.size for file in tree if isinstance(file, RepoFile)}
        wanted = _within(((path, sizes[path]) for path in _data_files(source, sizes)), limits)
        download = partial(
            api.hf_hub_download, name, repo_type="dataset", revision=commit, local_dir=folder
        )
        _download(download, wanted, folder)
    except (InvalidInput, TooLarge):
        raise
    except Exception as error:  # The library passes on its HTTP client's and Xet's own errors.
        raise _unavailable(
            f"the Hugging Face dataset {name} ({type(error).__name__})",
            "Check its id, that it is public, and that the workers can reach the Hub; "
            "or upload the data. A folder needs an absolute path.",
        ) from error
    only = next(iter(wanted))
    return folder / (only if _ARCHIVE.search(only) and len(wanted) == 1 else source.folder)


def _data_files(source: HubSource, paths: Collection[str]) -> list[str]:
    """A repository's Parquet files, else its one archive, else all of a folder of images."""
    parquet = [path for path in paths if path.endswith(".parquet") and "metadata" not in path]
    subsets = {
        "/".join(name for name in path.split("/")[:-1] if not split_mentioned(name))
        for path in parquet
    }
    if len(subsets) > 1:
        raise InvalidInput(
            "ambiguous_source",
            f"source: {source.repository} has the subsets {printable(listing(sorted(subsets)))}. "
            f"Name one, as in {source.repository}/{printable(max(subsets))}.",
        )
    archives = list(filter(_ARCHIVE.search, paths))
    if parquet or len(archives) == 1:
        return parquet or archives
    if not archives and any(map(IMAGE_SUFFIX.search, paths)):
        return list(paths)
    raise InvalidInput(
        "unsupported_source",
        f"source: {source.repository} has no Parquet files, image folders or single archive. "
        f"Try the Hub's own conversion, {source.repository}@refs/convert/parquet.",
    )


def _within(files: Iterable[tuple[str, int]], limits: Limits) -> dict[str, int]:
    """Sizes by name, checked against the limits before anything is downloaded."""
    sizes: dict[str, int] = {}
    total = 0
    for name, size in files:
        sizes[name] = size
        total += size
        limits.check(files=len(sizes), upload_bytes=total)
    return sizes


def _download(download: Callable[[str], object], names: Iterable[str], folder: Path) -> None:
    remaining = (_inside(folder, name) for name in names)
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        # `map` queues all that it is given.
        for batch in batched(remaining, 32 * _CONNECTIONS):
            list(pool.map(download, batch))


def _inside(folder: Path, name: str) -> str:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise InvalidInput(
            "unsafe_path", f"source: the path {printable(name)} leaves the dataset. Rename it."
        )
    return name


def _unavailable(what: str, way_out: str) -> InvalidInput:
    return InvalidInput(
        "source_unavailable", f"source: {printable(what)} cannot be read. {way_out}"
    )
