import hashlib
import json

import pytest

from hkd import Client, HkdError
from hkd.connection import Unreachable
from hkd.errors import Conflict, InvalidInput, Unauthorized
from hkd.resources import Job
from tests.support.scripted import Reply, ScriptedService, events, job


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/api-key").write_text("from-file\n")


def listed(**files):
    items = [
        {"name": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
    ]
    return [{"items": items}]


def test_the_key_is_the_argument_then_the_variable_then_the_file(scripted, key_file, monkeypatch):
    scripted.script["GET /jobs/job_1"] = [job()]
    Client(api_key="given").job("job_1")
    Client().job("job_1")
    monkeypatch.setenv("HKD_API_KEY", "")
    Client().job("job_1")
    keys = scripted.headers("GET /jobs/job_1", "Authorization")
    assert keys == ["Bearer given", "Bearer secret", "Bearer from-file"]


@pytest.mark.parametrize("host", ["hkd.invalid", "localhost.invalid", "127.0.0.1.invalid"])
def test_the_key_file_is_not_for_other_machines(key_file, host):
    with pytest.raises(Unauthorized, match="HKD_API_KEY"):
        Client(f"https://{host}")


def test_a_local_key_goes_through_no_proxy(scripted, monkeypatch):
    scripted.script["GET /jobs/job_1"] = [job()]
    with ScriptedService() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert Client().job("job_1").id == "job_1"
    assert proxy.requests == []


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://hkd.invalid", "http://", "http://a:b:c"])
def test_a_malformed_address_is_explained(url):
    with pytest.raises(InvalidInput, match="HKD_URL"):
        Client(url, "key")


def test_a_problem_becomes_the_error_of_its_status(scripted):
    problem = json.dumps({"code": "in_use", "detail": "It is in use."}).encode()
    scripted.script["DELETE /datasets/ds_1"] = [Reply(problem, 409)]
    with pytest.raises(Conflict, match=r"^It is in use\.$") as caught:
        Client().delete_dataset("ds_1")
    assert caught.value.code == "in_use"


@pytest.mark.parametrize("reply", [Reply(b"<html>"), Reply(b"<html>", 302), Reply(b"[]", 500)])
def test_another_kind_of_server_is_explained(scripted, reply):
    scripted.script["GET /jobs/job_1"] = [reply]
    with pytest.raises(HkdError, match="Check HKD_URL"):
        Client().job("job_1")


def test_an_id_cannot_name_another_route(scripted):
    with pytest.raises(HkdError):
        Client().delete_job("../datasets/ds_1")
    with pytest.raises(InvalidInput):
        Client().delete_job("")
    assert [route for route, _ in scripted.requests] == ["DELETE /jobs/..%2Fdatasets%2Fds_1"]


def test_a_submission_whose_answer_is_lost_is_repeated_under_the_same_key(scripted):
    scripted.script["POST /jobs"] = [None, Reply(status=502), job("queued")]
    client = Client()
    assert client.submit(job()["spec"]).id == "job_1"
    client.submit(job()["spec"])
    *retries, second_job = scripted.headers("POST /jobs", "Idempotency-Key")
    assert retries == [retries[0]] * 3
    assert second_job != retries[0]


def test_a_refused_key_sends_no_data(scripted, tmp_path):
    (tmp_path / "photos.zip").write_bytes(b"PK")
    scripted.script["GET /datasets"] = [Reply(status=401)]
    with pytest.raises(Unauthorized):
        Client().upload_dataset(tmp_path / "photos.zip")
    assert scripted.headers("POST /datasets", "Host") == []


def test_lists_follow_their_pages(scripted):
    scripted.script["GET /jobs"] = [{"items": [job()], "next": "x"}, {"items": [job(id="job_2")]}]
    assert [found.id for found in Client().jobs()] == ["job_1", "job_2"]


def test_events_resume_after_the_last_one_seen(scripted):
    scripted.script["GET /jobs/job_1"] = [job()]
    scripted.script["GET /jobs/job_1/events"] = [
        events((1, "log", {"message": "a\u2028b"}), missing=9),
        Reply(status=503),
        events((2, "status", job())),
        events((3, "status", job("succeeded"))),
    ]
    seen = list(Client().events("job_1"))
    assert [event.seq for event in seen] == [1, 2, 3]
    assert (seen[0].content, seen[2].content.status) == ("a\u2028b", "succeeded")
    assert scripted.headers("GET /jobs/job_1/events", "Last-Event-ID") == ["0", "1", "1", "2"]


def test_the_last_events_outlive_a_restart_at_the_jobs_end(scripted):
    scripted.script["GET /jobs/job_1"] = [job("succeeded")]
    last = events((1, "status", job("succeeded")))
    scripted.script["GET /jobs/job_1/events"] = [events(), None, last, events()]
    assert [event.seq for event in Client().events("job_1")] == [1]
    assert list(Client().events("job_1", after=1)) == []


def test_events_give_up_on_a_service_that_stays_away(scripted):
    scripted.script["GET /jobs/job_1/events"] = [events((1, "status", job()), missing=9), None]
    with pytest.raises(Unreachable, match=scripted.url):
        list(Client(patience=0.2).events("job_1"))


@pytest.mark.parametrize(
    ("last", "code"),
    [
        (job("failed", error={"code": "diverged", "message": "The loss diverged."}), "diverged"),
        (job("cancelled"), "cancelled"),
        (job("running"), "timeout"),
    ],
)
def test_waiting_raises_unless_the_job_succeeds(scripted, last, code):
    scripted.script["GET /jobs/job_1"] = [last]
    with pytest.raises(HkdError) as caught:
        Client().wait(Job(**job("queued")), timeout=0.15)
    assert caught.value.code == code


@pytest.mark.parametrize("rest", [Reply(b"ole", 206), Reply(b"whole")], ids=["range", "ignored"])
def test_a_dropped_download_goes_on_where_it_stopped(scripted, tmp_path, rest):
    scripted.script["GET /jobs/job_1/artifacts"] = listed(a=b"whole")
    scripted.script["GET /jobs/job_1/artifacts/a"] = [Reply(b"wh", missing=3), rest]
    (file,) = Client().download("job_1", tmp_path / "out")
    assert file.read_bytes() == b"whole"
    assert list((tmp_path / "out").iterdir()) == [file]
    assert scripted.headers("GET /jobs/job_1/artifacts/a", "Range") == [None, "bytes=2-"]


@pytest.mark.parametrize(("start", "again"), [(b"wh", []), (b"\0\0", [None])])
def test_a_later_download_fetches_only_what_is_missing_or_damaged(scripted, tmp_path, start, again):
    (tmp_path / "kept").write_bytes(b"same")
    (tmp_path / ".b.0123456789abcdef.part").write_bytes(b"of another job")
    scripted.script["GET /jobs/job_1/artifacts"] = listed(kept=b"same", a=b"first", b=b"whole")
    scripted.script["GET /jobs/job_1/artifacts/a"] = [Reply(b"first"), None]
    replies = [Reply(start, missing=3), Reply(b"ole", 206), Reply(b"whole")]
    scripted.script["GET /jobs/job_1/artifacts/b"] = replies
    with pytest.raises(Unreachable):
        Client(patience=0).download("job_1", tmp_path)
    Client(patience=0).download("job_1", tmp_path)
    saved = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert saved == {"kept": b"same", "a": b"first", "b": b"whole"}
    assert scripted.headers("GET /jobs/job_1/artifacts/b", "Range") == [None, "bytes=2-", *again]


@pytest.mark.parametrize(("name", "cause"), [("b", "SHA-256"), ("../b", "file name")])
def test_a_bad_download_replaces_no_file(scripted, tmp_path, name, cause):
    (tmp_path / "a").write_bytes(b"old")
    scripted.script["GET /jobs/job_1/artifacts"] = listed(a=b"new", **{name: b"right"})
    scripted.script["GET /jobs/job_1/artifacts/a"] = [Reply(b"new")]
    scripted.script["GET /jobs/job_1/artifacts/b"] = [Reply(b"wrong")]
    with pytest.raises(HkdError, match=cause):
        Client().download("job_1", tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.glob("[!.]*")} == {"a": b"old"}
