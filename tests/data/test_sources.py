"""The real clients, against a real S3 server, and a Hub that is played on a loopback port."""

import hashlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from hkd.errors import HkdError, InvalidInput
from hkd.limits import Limits
from hkd.sources import BucketSource, FolderSource, HubSource, parse_source
from hkd_core.ingest import sources
from hkd_core.ingest.sources import fetch
from tests.support.images import write_folder, zip_of
from tests.support.ingested import hub_parquet, pictures

COMMIT = "c" * 40
FILES = pictures("cat", "dog")


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files` as the dataset `uoft-cs/cifar10`."""

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.requests.append((path, self.headers["Authorization"]))
        body = None
        if re.fullmatch(r"/api/datasets/uoft-cs/cifar10(/revision/.*)?", path):
            body = json.dumps({"id": "uoft-cs/cifar10", "sha": COMMIT}).encode()
        elif tree := re.fullmatch(f"/api/datasets/uoft-cs/cifar10/tree/{COMMIT}/?(.*)", path):
            names = [name for name in files if name.startswith(tree[1])]
            items = [{"type": "file", "path": n, "size": len(files[n]), "oid": "0"} for n in names]
            body = json.dumps(items).encode()
        elif file := re.fullmatch(f"/datasets/[^/]+/[^/]+/resolve/{COMMIT}/(.+)", path):
            body = files.get(file[1])
        self.send_response(404 if body is None else 200)
        body = body or b""
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def loopback_only(host, *arguments, resolve=socket.getaddrinfo, **options):
    assert host == "127.0.0.1"
    return resolve(host, *arguments, **options)


@pytest.fixture
def remote(monkeypatch, tmp_path):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)  # more than a socket can wait
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_TOKEN", "operators-token")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetched(tmp_path):
    def fetched(text, roots=(), **limits):
        return fetch(parse_source(text, roots), tmp_path / "scratch", Limits(**limits))

    return fetched


def under(prefix, files):
    return {f"{prefix}/{name}": data for name, data in files.items()}


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("CIFAR-10", HubSource("uoft-cs/cifar10")),
        ("cifar100", HubSource("uoft-cs/cifar100")),
        ("a/b@v1.0/full", HubSource("a/b", "v1.0", "full")),
        ("hf://datasets/a/b@refs/convert/parquet", HubSource("a/b", "refs/convert/parquet")),
        ("ours/b", HubSource("ours/b", trusted=True)),
        ("ours-not/b", HubSource("ours-not/b")),
        ("s3://photos/team/", BucketSource("s3://photos", "team")),
        ("s3://photos/team/a.zip", BucketSource("s3://photos", "team/a.zip")),
    ],
)
def test_sources_are_recognised(text, source):
    assert parse_source(text, ["s3://photos/team", "hf://datasets/ours"]) == source


@pytest.mark.parametrize(
    "text", ["", "cifar1000", "../a/b", "a/../b", "ftp://a/b", "/a\0", "a b/c"]
)
def test_unknown_sources_are_refused(text):
    with pytest.raises(InvalidInput) as caught:
        parse_source(text, ["/"])
    assert caught.value.code == "unknown_source"


@pytest.mark.parametrize(
    "text",
    [
        "{0}",
        "{0}/allowed-not",
        "{0}/allowed/../private",
        "{0}/allowed/link",
        "file://{0}/allowed/%2e%2e/private",
        "s3://photos",
        "s3://photos/team-private",
        "s3://photos/team/../private",
        "s3://photos/team//private",
        "s3://photos2/team",
        "gs://photos/team",
    ],
)
def test_nothing_outside_the_roots_is_allowed(tmp_path, text):
    (tmp_path / "allowed").mkdir()
    (tmp_path / "allowed/link").symlink_to(tmp_path / "private")
    for roots in ([], [""], [f"{tmp_path}/allowed", "s3://photos/team/"]):
        with pytest.raises(InvalidInput) as caught:
            parse_source(text.format(tmp_path), roots)
        assert caught.value.code == "source_not_allowed"


def test_a_folder_is_read_in_place_unless_it_has_become_a_link(tmp_path, fetched):
    folder = write_folder(tmp_path / "allowed/my photos", per_class=1).resolve()
    assert fetched(folder.as_uri(), [str(folder.parent)]) == folder
    folder.rename(tmp_path / "private")
    folder.symlink_to(tmp_path / "private")
    with pytest.raises(InvalidInput, match="cannot be read"):
        fetch(FolderSource(folder), tmp_path, Limits())


def test_a_bucket_prefix_or_archive(bucket, fetched, read, monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "_PIECE_BYTES", 1000)
    bucket.put({"pets/": b"", "pets/cat/": b"", "pets.zip": zip_of(FILES)})
    bucket.put(under("pets", FILES) | under("pets-private", pictures("fox")))
    with pytest.raises(HkdError, match="HKD_MAX_UPLOAD_BYTES"):
        fetched(bucket.url, [bucket.url], upload_bytes=500)
    assert not (tmp_path / "scratch").exists()
    expected = read(FILES).summary
    for name in ("pets", "pets.zip"):
        assert read(fetched(f"{bucket.url}/{name}", [bucket.url])).summary == expected
    with pytest.raises(InvalidInput, match=f"{bucket.url}/none cannot be read"):
        fetched(f"{bucket.url}/none", [bucket.url])


def test_a_hub_dataset_of_parquet_files(remote, fetched, read):
    remote.files = {
        "README.md": b"card",
        "preview.png": FILES["cat/0.png"],
        "plain_text/train-00000-of-00001.parquet": hub_parquet([0, 1] * 6),
        "plain_text/test-00000-of-00001.parquet": hub_parquet([0, 1], "test"),
    }
    data = read(fetched("cifar10"))
    assert (data.classes, data.counts, data.warnings) == (["zebra", "ant"], (10, 2, 2, 0), "")


@pytest.mark.parametrize("files", [under("data", FILES), {"pets.zip": zip_of(FILES)}])
def test_a_hub_dataset_of_folders_or_an_archive(remote, fetched, read, files):
    remote.files = files | {"README.md": b"card"}
    assert read(fetched("uoft-cs/cifar10")).summary == read(FILES).summary


def test_one_of_several_subsets_must_be_named(remote, fetched, read):
    remote.files = {f"{name}/train.parquet": hub_parquet([0, 1] * 6, name) for name in ("a", "b")}
    with pytest.raises(InvalidInput, match="subsets a, b"):
        fetched("cifar10")
    assert read(fetched("uoft-cs/cifar10/b")).counts == (10, 2, 0, 0)


@pytest.mark.parametrize(
    ("roots", "sent"), [([], None), (["hf://datasets/uoft-cs"], "Bearer operators-token")]
)
def test_the_workers_token_is_used_only_under_an_allowed_root(remote, fetched, roots, sent):
    remote.files = {"train.parquet": hub_parquet([0, 1])}
    fetched("cifar10", roots)
    assert {token for _, token in remote.requests} == {sent}


def test_a_missing_hub_dataset_is_named(remote, fetched):
    with pytest.raises(InvalidInput, match="nobody/nothing"):
        fetched("nobody/nothing")


def test_limits_are_checked_before_any_download(remote, fetched):
    remote.files = FILES
    with pytest.raises(HkdError, match="HKD_MAX_UPLOAD_BYTES"):
        fetched("cifar10", upload_bytes=500)
    assert not any(path.endswith(".png") for path, _ in remote.requests)
