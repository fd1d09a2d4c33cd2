import codecs
import socket
from zipfile import ZIP_STORED

import pytest

from tests.support.images import zip_of
from tests.support.servers import wait_for
from tests.support.store import CLASSES, stored_folders

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

ARCHIVE = zip_of({"cat/1.png": b"1", "dog/1.png": b"2"})


@pytest.mark.parametrize(
    "media_type", ["application/x-www-form-urlencoded", "application/json", "application/zip"]
)
def test_an_archive_is_stored_as_sent_whatever_its_media_type(api, store, media_type):
    response = api.post(
        "/datasets?name=pets", content=ARCHIVE, headers={"Content-Type": media_type}
    )
    assert response.status_code == 202
    assert api.get(response.headers["location"]).json() == response.json()
    assert (response.json()["name"], response.json()["status"]) == ("pets", "processing")
    [file] = store.storage.local_root.glob("*/*/*")
    assert file.read_bytes() == ARCHIVE


def test_a_body_that_cannot_be_ingested_is_refused_and_not_stored(api, store, refusal):
    for body in (b"", b"name,label\n", b"\x89PNG"):
        refusal(api.post("/datasets", content=body), 422, "not_an_archive")
    form = api.post("/datasets", files={"file": ARCHIVE})
    assert "use -T" in refusal(form, 422, "not_an_archive")
    large = {"dog/1.png": bytes(6 * 2**20)}
    for path in ("../cat/1.png", "/cat/1.png"):
        escaping = api.post("/datasets", content=zip_of(large | {path: b""}, ZIP_STORED))
        assert path in refusal(escaping, 422, "unsafe_path")
    refusal(api.post("/datasets", content=ARCHIVE[:-30]), 422, "unreadable_archive")
    assert stored_folders(store.settings.home) == set()
    assert api.get("/datasets").json() == {"items": [], "next": None}


@pytest.mark.parametrize("route", ["/datasets", "/models?architecture=test_resnet"])
def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_so(api, store, refusal, route):
    store.settings.max_upload_bytes = 3 * 2**20
    chunks = [ARCHIVE, *[bytes(2**20)] * 3]
    for body in (b"".join(chunks), iter(chunks)):
        assert "3,145,728" in refusal(api.post(route, content=body), 413, "too_large")
    assert stored_folders(store.settings.home) == set()


def test_a_dropped_upload_leaves_nothing(api, store):
    head = (
        f"POST /datasets HTTP/1.1\r\nHost: hkd\r\nAuthorization: {api.headers['authorization']}\r\n"
        f"Content-Length: {2**30}\r\n\r\n"
    )
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall(head.encode() + ARCHIVE + bytes(20 * 2**20))
        wait_for(lambda: stored_folders(store.settings.home))
    wait_for(lambda: not stored_folders(store.settings.home))
    assert api.get("/datasets").json()["items"] == []


def test_a_source_must_be_known_and_allowed(api, store, refusal):
    refusal(api.post("/datasets", json={"source": "/photos"}), 422, "source_not_allowed")
    refusal(api.post("/datasets", json={"source": "cifar11"}), 422, "unknown_source")
    refusal(api.post("/datasets", content=b'{"source": '), 422, "invalid_json")
    extra = api.post("/datasets", json={"source": "cifar10", "split": "all"})
    assert refusal(extra, 422, "invalid_body").startswith("split: ")
    store.settings.import_roots = ["/photos"]
    saved = codecs.BOM_UTF8 + b'\r\n{"source": "/photos/pets"}\r\n'
    assert api.post("/datasets", content=saved).status_code == 202


def test_a_models_settings_are_repeated_or_joined_with_commas(api):
    def upload(**query):
        query["architecture"] = "test_resnet"
        response = api.post("/models", params=query, content=b"weights")
        assert response.status_code == 202, response.text
        return [response.json()[field] for field in ("classes", "image_size", "mean")]

    expected = [CLASSES, [32, 64], [0.5, 0.4, 0.3]]
    assert upload(classes=CLASSES, image_size=[32, 64], mean=[0.5, 0.4, 0.3]) == expected
    assert upload(classes=", ".join(CLASSES), image_size="32,64", mean="0.5,0.4,0.3") == expected
    names = [f"great white shark, white shark, man-eater {number}" for number in range(1000)]
    assert upload(classes=names, image_size=32) == [names, 32, None]


def test_a_model_is_refused_at_once_where_it_can_be(api, store, refusal):
    def upload(query, body=b"weights"):
        return api.post(f"/models?{query}", content=body)

    assert "resnet18" in refusal(upload("architecture=resnet-18"), 422, "unknown_model")
    assert refusal(upload(""), 422, "invalid_parameter").startswith("architecture")
    for field in ("mean=0.5,0.5", "mean=nan,0,0", "std=0,1,1", "image_size=big", "classes=a,,b"):
        detail = refusal(upload(f"architecture=resnet18&{field}"), 422, "invalid_parameter")
        assert detail.startswith(field.partition("=")[0])
    refusal(upload("architecture=resnet18", b""), 422, "empty_body")
    assert stored_folders(store.settings.home) == set()
