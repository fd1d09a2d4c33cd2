"""POST /jobs/{id}/predict"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from hkd import Client, predictions, predictor
from hkd.errors import InvalidInput, TooLarge
from hkd_api import predict, students
from tests.service.conftest import KEY
from tests.support.servers import wait_for
from tests.support.store import key_of, ready_dataset, submit
from tests.support.students import colour_student, job_with, photo

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@pytest.fixture
def job(store):
    return job_with(store, {"student.onnx": colour_student()})


@pytest.fixture
def loads(monkeypatch):
    """The first class of each student that is loaded."""
    seen = []

    class Noted(predictor.Predictor):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            seen.append(self.preprocess.classes[0])

    monkeypatch.setattr(predictor, "Predictor", Noted)
    return seen


def best(api, job, image=None, **query):
    response = api.post(f"/jobs/{job}/predict", content=image or photo("red"), params=query)
    assert response.status_code == 200, response.text
    return response.json()["predictions"][0]["label"]


def test_the_answer_is_the_softmax_of_the_centre_crop_best_first(api, job, tmp_path):
    framed = Image.new("RGB", (300, 60), "red")
    framed.paste((0, 51, 102), (100, 0, 200, 60))
    framed.save(tmp_path / "framed.png")
    total = 1 + math.exp(2) + math.exp(4)
    with Client(str(api.base_url), KEY) as client:
        answer = client.predict(job, tmp_path / "framed.png")
        assert client.predict(job, (tmp_path / "framed.png").read_bytes(), top=1) == answer[:1]
        with pytest.raises(InvalidInput, match="no such file"):
            client.predict(job, tmp_path)
        with (tmp_path / "film.mp4").open("wb") as film:
            film.truncate(10**11)
        with pytest.raises(TooLarge, match="50,000,000 bytes"):
            client.predict(job, tmp_path / "film.mp4")
    assert [it.label for it in answer] == ["blue", "green", "red"]
    expected = [math.exp(logit) / total for logit in (4, 2, 0)]
    assert [it.score for it in answer] == pytest.approx(expected, abs=1e-5)


def test_the_format_chooses_the_file(api, store, job, refusal):
    small = {"student.int8.onnx": colour_student(["rot", "grün", "blau"])}
    both = job_with(store, small | {"student.onnx": colour_student()})
    assert (best(api, both), best(api, both, format="int8")) == ("red", "rot")
    assert best(api, job_with(store, small), photo("lime")) == "grün"
    for lacking, query in ((job, "?format=int8"), (job_with(store, {"report.json": b"{}"}), "")):
        refusal(api.post(f"/jobs/{lacking}/predict{query}"), 409, "format_not_exported")
    queued = submit(store, ready_dataset(store))
    assert "queued" in refusal(api.post(f"/jobs/{queued}/predict"), 409, "job_not_succeeded")


def test_what_is_no_image_or_too_large_is_refused(api, job, refusal, monkeypatch):
    route, vast = f"/jobs/{job}/predict", b"P5 9000 8000 255 "
    refusal(api.post(route), 422, "empty_body")
    refusal(api.post(route, content=b"<svg/>"), 422, "not_an_image")
    refusal(api.post(route, content=photo("red", format="JPEG")[:-30]), 422, "broken_image")
    assert "no form" in refusal(api.post(route, files={"a": photo("red")}), 422, "not_an_image")
    assert "70,000,000 pix" in refusal(api.post(route, content=vast), 413, "too_large")
    monkeypatch.setattr(predictions, "IMAGE_BYTES", 1000)
    for body in (bytes(1001), iter([bytes(600)] * 2)):
        assert "1,000 bytes" in refusal(api.post(route, content=body), 413, "too_large")
    assert best(api, job) == "red"


def test_a_loaded_student_is_served_to_nobody_else_and_not_once_deleted(api, store, job, refusal):
    route = f"/jobs/{job}/predict"
    assert best(api, job) == "red"
    other = key_of(store, "other")
    refusal(api.post(route, content=photo("red"), headers=other), 404, "job_not_found")
    api.delete(f"/jobs/{job}")
    refusal(api.post(route, content=photo("red")), 404, "job_not_found")


def test_a_damaged_file_is_refused_until_it_is_restored(api, store, job, refusal):
    (file,) = store.storage.local_root.rglob("student.onnx")
    file.write_bytes(colour_student(["rod", "green", "blue"]))
    refusal(api.post(f"/jobs/{job}/predict", content=photo("red")), 500, "artifact_damaged")
    file.write_bytes(colour_student())
    assert best(api, job) == "red"


@pytest.mark.parametrize(
    ("room", "most", "loaded"), [(2.5, 16, "abcb"), (1000, 2, "abcb"), (0.5, 16, "abacab")]
)
def test_the_least_recently_used_student_makes_room(
    request, store, loads, monkeypatch, room, most, loaded
):
    files = {name: colour_student([name, "y", "z"]) for name in "abc"}
    jobs = {name: job_with(store, {"student.onnx": file}) for name, file in files.items()}
    store.settings.students_bytes = int(room * len(files["a"]))
    monkeypatch.setattr(students, "MOST_LOADED", most)
    api = request.getfixturevalue("api")
    assert [best(api, jobs[name]) for name in "aabacab"] == list("aabacab")
    assert "".join(loads) == loaded


@pytest.mark.parametrize("step", ["__init__", "predict"])
def test_predictions_that_hang_hold_up_nothing_else(
    api, store, job, loads, refusal, monkeypatch, step
):
    go_on, original = threading.Event(), getattr(predictor.Predictor, step)
    monkeypatch.setattr(predictor.Predictor, step, lambda *all_: go_on.wait() and original(*all_))
    count = 45  # More than FastAPI has threads.
    monkeypatch.setattr(predict, "WAITING_BYTES", count * len(photo("red")))
    with ThreadPoolExecutor(count) as pool:
        try:
            answers = [pool.submit(best, api, job) for _ in range(count)]
            wait_for(lambda: predict._waiting["default"] == predict.WAITING_BYTES)
            for path in ("/jobs", f"/jobs/{job}", f"/jobs/{job}/artifacts/student.onnx"):
                assert api.get(path).status_code == 200
            refusal(api.post(f"/jobs/{job}/predict", content=b"1"), 429, "too_many_predictions")
        finally:
            go_on.set()
    assert {answer.result() for answer in answers} == {best(api, job)}
    assert loads == ["red"]
