"""The dashboard in a browser, used as a person would."""

import re
import shutil
from itertools import chain

import pytest
import timm
import torch
from playwright.sync_api import expect
from safetensors.torch import save

from hkd.resources import Artifact, Failure, Measurement, Progress
from hkd_store import attempts, exports, jobs, leases
from tests.support.browser import chromium, watched_page
from tests.support.images import write_folder, zip_bytes
from tests.support.stack import service
from tests.support.store import (
    PROJECT,
    RESULT,
    claim_job,
    finish,
    key_of,
    ready_dataset,
    staged,
    submit,
)
from tests.support.sweeps import finish as finish_entry
from tests.support.sweeps import measure

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

# Markup, and longer than the name in a tar's header.
MARKUP = "<img src=x onerror=alert(1)> " + "é" * 60
MOST_TABS = 100
TRAINING_MS = 180_000
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


def sign_in(page, url, key):
    page.goto(url)
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type(key.removeprefix("Bearer "))
    page.keyboard.press("Enter")


def press(page, name, role="button"):
    """Reaches the control by the Tab key alone."""
    control = page.get_by_role(role, name=name, exact=True).element_handle()
    for _ in range(MOST_TABS):
        if control.evaluate("control => control === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {name}")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def status(page):
    return page.locator("main").get_by_role("status")


def downloaded(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value.path().read_bytes()


def shows_pictures(part):
    part.scroll_into_view_if_needed()
    expect(part.locator("img").first).to_have_js_property("naturalWidth", 32)


def fits_a_phone(page):
    wide = page.viewport_size
    page.set_viewport_size(PHONE)
    expect(page.locator("html")).to_have_js_property("scrollWidth", PHONE["width"])
    page.set_viewport_size(wide)


def test_from_a_folder_to_a_student_that_answers(page, embedded_stack, tmp_path):
    http = embedded_stack.http
    key = http.post("/keys", json={"name": "browser", "project": "browser"}).json()["key"]
    own = {"Authorization": f"Bearer {key}"}
    photos = write_folder(tmp_path / "photos", per_class=21, splits=["train", "test"])
    # A wrong label for the student to be confused by, and a file to be warned of.
    (photos / "test/class_1/1_000.png").rename(photos / "test/class_0/1_000.png")
    (photos / "train/class_1/broken.png").write_bytes(b"no picture")
    for split in ("train", "test"):
        shutil.move(photos / split / "class_0", photos / split / MARKUP)
    torch.manual_seed(0)
    weights = save(timm.create_model("test_resnet", num_classes=2).state_dict())
    query = {"architecture": "test_resnet", "classes": "a,b"}
    teacher = http.post("/models", params=query, content=weights, headers=own).json()["id"]

    sign_in(page, embedded_stack.url, key)
    press(page, "Add a dataset", "link")
    page.get_by_label("Choose a folder").set_input_files(photos)
    expect(status(page)).to_have_text("Ready")
    expect(page.locator(".notice", has_text="broken.png")).to_be_visible()
    expect(region(page, "Classes").locator("strong")).to_have_text([MARKUP, "class_1", "class_2"])
    shows_pictures(region(page, "Classes"))
    fits_a_phone(page)

    press(page, "New job", "link")
    page.get_by_label("Teacher", exact=True).fill(teacher)
    page.get_by_label("Student", exact=True).fill("test_resnt")
    page.get_by_label("Method", exact=True).select_option("PAT")
    for fold in page.locator("summary").all()[:3]:
        fold.press("Enter")
    training = {"epochs": 8, "image_size": 32, "batch_size": 8, "lr": 0.003}
    typed = {f"training.{name}": value for name, value in training.items()}
    for name, value in (typed | {"teacher.epochs": 8, "method.width": 16}).items():
        page.locator(f'[name="{name}"]').fill(str(value))
    for name, choice in {"Queries": "16", "Pretrained": "no", "Baseline": "yes"}.items():
        page.get_by_label(name, exact=True).select_option(choice)
    page.get_by_label("torchscript").uncheck()
    fits_a_phone(page)
    press(page, "Start job")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean test_resnet")
    expect(page.get_by_label("Student", exact=True)).to_be_focused()
    page.get_by_label("Student", exact=True).fill("test_resnet")
    page.keyboard.press("Enter")

    expect(status(page)).to_have_text(re.compile("Succeeded|Failed"), timeout=TRAINING_MS)
    [job] = http.get("/jobs", headers=own).json()["items"]
    assert job["status"] == "succeeded", job["error"]
    assert job["spec"]["training"].items() >= training.items()
    assert job["spec"]["method"].items() >= {"name": "pat", "queries": 16, "width": 16}.items()
    for role in ("teacher", "student", "baseline"):
        score = job["result"][role][job["result"]["metric"]]
        expect(region(page, role.title())).to_contain_text(f"{score:.1%}")
    expect(region(page, "Loss").locator("polyline").last).to_be_visible()
    expect(region(page, "Worst confusions")).to_contain_text(f"{MARKUP} taken for class_1")
    shows_pictures(region(page, "Worst confusions"))

    artifacts = f"/jobs/{job['id']}/artifacts"
    attention = http.get(f"{artifacts}/report.json", headers=own).json()["attention"]
    cells = region(page, "PAT's attention").locator(".heat").all_text_contents()
    shares = [float(cell.rstrip("%")) / 100 for cell in cells]
    assert shares == pytest.approx(list(chain(*attention["by_stage"])), abs=6e-4)
    expect(region(page, "PAT's attention").get_by_role("img")).to_have_js_property("width", 16)

    student = http.get(f"{artifacts}/student.onnx", headers=own).content
    assert downloaded(page, "Download student.onnx") == student
    assert b"val_top1" in downloaded(page, "Metrics as CSV").splitlines()[0]
    expect(page.get_by_role("button", name="Add TorchScript")).to_be_visible()

    page.get_by_label("Choose an image").set_input_files(photos / "train/class_1/broken.png")
    expect(page.get_by_role("alert")).to_contain_text("not a picture")
    page.get_by_label("Choose an image").set_input_files(photos / "test/class_2/2_000.png")
    expect(region(page, "Try an image").get_by_role("listitem").first).to_contain_text("class_2")
    fits_a_phone(page)


def step(number, loss):
    return Measurement(kind="step", phase="distilling", epoch=1, step=number, values={"loss": loss})


@on_sqlite
def test_a_job_is_watched_paused_resumed_and_cancelled(page, api, store):
    job, lease = submit(store, ready_dataset(store)), claim_job(store)
    attempts.record(store, lease, [step(1, 2.5), MARKUP])
    sign_in(page, f"{api.base_url}/#/jobs/{job}", api.headers["authorization"])
    expect(region(page, "Loss")).to_contain_text("2.5")
    progress = Progress(epoch=1, epochs=3, step=5, steps=90, eta_seconds=600)
    attempts.record(store, lease, [step(5, 1.75), ("distilling", progress), "Going well."])
    expect(region(page, "Loss")).to_contain_text("1.75")
    expect(region(page, "Progress")).to_contain_text("10 min")
    page.get_by_role("img", name="Loss by step").press("ArrowLeft")
    expect(region(page, "Loss").locator(".legend")).to_have_text("Step 1Total 2.5")
    expect(page.locator("pre")).to_have_text(f"{MARKUP}\nGoing well.")
    attempts.record(store, lease, [f"Line {number}" for number in range(50)])
    expect(page.locator("pre")).not_to_have_js_property("scrollTop", 0)
    fits_a_phone(page)

    press(page, "Pause")
    expect(status(page)).to_have_text("Pausing")
    leases.hand_back(store, lease, "Asked.", crashed=False)
    expect(status(page)).to_have_text("Paused")
    # The focus has stayed on the button, through these changes.
    page.keyboard.press("Enter")
    expect(status(page)).to_have_text("Queued")

    press(page, "Cancel job")
    page.keyboard.press("Escape")
    assert jobs.get(store, PROJECT, job).status == "queued"
    press(page, "Cancel job")
    page.get_by_role("dialog").get_by_role("button", name="Cancel job").click()
    expect(status(page)).to_have_text("Cancelled")
    press(page, "Resume")
    expect(status(page)).to_have_text("Queued")
    finish(store, claim_job(store))
    expect(region(page, "Student")).to_contain_text("100.0%")

    press(page, "Add pt2")
    expect(region(page, "Files")).to_contain_text("Adding pt2")
    lease = leases.claim(store, "light", "test")
    added = Artifact(name="student.pt2", bytes=1500, sha256="5" * 64)
    exports.publish(store, lease, staged(store, lease, added.name), [added], RESULT)
    expect(page.get_by_role("row", name="student.pt2")).to_contain_text("1.5 kB")


@on_sqlite
def test_a_similar_job_keeps_what_was_asked_for_and_no_more(page, api, store):
    dataset, _newer = ready_dataset(store, "a"), ready_dataset(store, "b")
    asked = {
        "teacher": {"name": "resnet18", "adapt": "linear"},
        "method": {"name": "kd", "temperature": 2},
        "training": {"image_size": [32, 48], "augment": {"flip": False}},
        "export": {"formats": ["onnx", "pt2"]},
    }
    job = submit(store, dataset, **asked)
    leases.fail(store, claim_job(store), Failure(code="diverged", message=MARKUP))
    sign_in(page, f"{api.base_url}/#/jobs/{job}", api.headers["authorization"])
    expect(page.get_by_role("alert")).to_have_text(MARKUP)
    expect(region(page, "Loss")).to_be_hidden()

    press(page, "Start a similar job", "link")
    expect(page.get_by_label("Flip")).to_be_visible()
    page.get_by_label("Student", exact=True).fill("resnet10t")
    page.keyboard.press("Enter")
    expect(status(page)).to_have_text("Queued")
    similar = api.get(f"/jobs/{page.url.split('/')[-1]}/request").json()
    student = {"name": "resnet10t", "pretrained": False}
    assert similar == asked | {"dataset": dataset, "student": student}


@on_sqlite
def test_jobs_are_compared_by_what_differs(page, api, store):
    dataset = ready_dataset(store)
    for seed, loss in ((11, 0.125), (22, 0.375)):
        submit(store, dataset, training={"seed": seed})
        attempts.record(store, lease := claim_job(store), [step(seed, loss)])
        finish(store, lease)
    sign_in(page, str(api.base_url), api.headers["authorization"])
    expect(page.get_by_role("checkbox")).to_have_count(2)
    fits_a_phone(page)
    for box in page.get_by_role("checkbox").all():
        box.press("Space")
    press(page, "Compare")
    cells = region(page, "Settings that differ").get_by_role("cell")
    expect(cells).to_have_text(["training.seed", "22", "11"])
    expect(region(page, "Loss")).to_contain_text(re.compile(r"1\. .*0\.375.*2\. .*0\.125"))
    fits_a_phone(page)


@on_sqlite
def test_a_sweep_is_started_and_seen_as_accuracy_against_latency(page, api, store):
    ready_dataset(store)
    sign_in(page, f"{api.base_url}/#/sweeps", api.headers["authorization"])
    press(page, "New sweep", "link")
    page.get_by_label("Students").fill("resnet10t, resnet18, resnet34")
    page.get_by_label("Max megabytes").fill("5")
    page.keyboard.press("Enter")
    expect(status(page)).to_have_text("Queued")
    measure(store, claim_job(store))
    press(page, "Cancel sweep")
    page.get_by_role("dialog").get_by_role("button", name="Cancel sweep").click()
    expect(status(page)).to_have_text("Cancelled")
    press(page, "Resume")
    expect(status(page)).to_have_text("Running")
    scores = {"resnet18": 0.9, "resnet10t": 0.8}
    for entry in api.get("/sweeps").json()["items"][0]["jobs"]:
        student = jobs.get(store, PROJECT, entry).spec.student.name
        finish_entry(store, claim_job(store), scores[student])

    expect(status(page)).to_have_text("Succeeded")
    expect(region(page, "Not trained")).to_contain_text("resnet34")
    expect(region(page, "Leaderboard").get_by_role("row").nth(1)).to_contain_text("Best")
    best, quick = (page.locator(f".point.{it} circle").bounding_box() for it in ("best", "front"))
    assert best["x"] > quick["x"]
    assert best["y"] < quick["y"]
    press(page, "Size")
    expect(page.get_by_role("button", name="Size", pressed=True)).to_be_focused()
    fits_a_phone(page)
    page.get_by_role("link", name="resnet18 · SFKD: 90.0%, Size (MB) 4").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("→ resnet18")
    expect(page.get_by_role("link", name="Part of a sweep")).to_be_visible()


@on_sqlite
def test_a_project_sees_none_of_anothers_jobs_even_after_an_outage(page, api, store):
    job = submit(store, ready_dataset(store))
    page.route("**/datasets?*", lambda route: route.abort(), times=1)
    sign_in(page, str(api.base_url), key_of(store, "other")["Authorization"])
    press(page, "Try again")
    expect(page.locator("main")).to_contain_text("No jobs yet")
    page.goto(f"{api.base_url}/#/jobs/{job}")
    expect(page.locator("main")).to_contain_text(f"there is no job '{job}'")


@on_sqlite
def test_a_dropped_archive_is_sent_until_the_key_is_revoked(page, api, store, tmp_path):
    sign_in(page, f"{api.base_url}/#/datasets", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong or revoked")
    page.get_by_label("Key").fill(key_of(store, PROJECT)["Authorization"].split()[1])
    page.keyboard.press("Enter")

    def drop(name, content):
        script = """([name, bytes]) => {
            const dropped = new DataTransfer();
            dropped.items.add(new File([new Uint8Array(bytes)], name));
            return dropped;
        }"""
        dropped = page.evaluate_handle(script, [name, list(content)])
        page.locator(".drop-zone").dispatch_event("drop", {"dataTransfer": dropped})

    drop("notes.txt", b"no archive")
    expect(page.get_by_role("alert")).to_contain_text("zip")
    drop(f"{MARKUP}.zip", zip_bytes(write_folder(tmp_path / "photos", per_class=1, size=4)))
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    api.delete(f"/keys/{api.get('/keys').json()['items'][0]['id']}")
    expect(page.get_by_label("Key")).to_be_visible()


def test_the_printed_link_signs_one_browser_in_but_not_as_administrator(page, tmp_path, refusal):
    with service(tmp_path, "--no-worker") as stack:
        link, code = stack.server.wait_for_log(rf"{stack.url}/#/sign-in/(\S+)").group(0, 1)

        def send(method, path, key):
            return stack.http.request(method, path, headers={"Authorization": f"Bearer {key}"})

        refusal(send("GET", "/jobs", code), 401, "unauthorized")
        refusal(send("POST", "/dashboard/sign-in", code[:-1]), 401, "unauthorized")
        page.goto(link)
        expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
        assert page.url == f"{stack.url}/#/jobs"
        key = page.evaluate("localStorage.getItem('hkd-key')")
        refusal(send("GET", "/keys", key), 403, "forbidden")
        assert not any(secret in stack.server.log.read_text() for secret in (stack.key, key))

        other_tab = page.context.new_page()
        other_tab.goto(f"{stack.url}/#/jobs/new")
        expect(other_tab.get_by_role("heading", level=1)).to_have_text("New job")
        press(page, "Sign out")
        expect(other_tab.get_by_label("Key")).to_be_visible()
        page.reload()
        expect(page.get_by_label("Key")).to_be_visible()
        page.goto(link)
        expect(page.get_by_role("alert")).to_contain_text("has been used")
