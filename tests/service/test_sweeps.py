"""Sweeps through HTTP, with this test in the place of the engine."""

from contextlib import ExitStack
from threading import Event

import pytest

from hkd import Client, HkdError
from hkd.resources import Failure, Measurement, Progress, ShippedFile
from hkd.sweeps import AUTO_STUDENTS, Entry, parse_sweep
from hkd_store import attempts, events, jobs, leaderboard, leases, losers, screenings, sweeps
from hkd_store.leases import LeaseLost
from hkd_store.store import Store, new_scope
from hkd_worker import process
from hkd_worker.attempt import Attempt
from hkd_worker.supervisor import Supervisor
from tests.service.conftest import KEY
from tests.support import scripted_sweep
from tests.support.store import (
    PROJECT,
    RESULT,
    SUMMARY,
    WEIGHTS,
    add_dataset,
    claim_job,
    expire,
    ingest,
    kept_folders,
    register,
    set_project,
    spec_for,
    staged,
)
from tests.support.sweeps import SIZES, finish, measure

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("settings", ["postgres"], indirect=True)

LARGE_VAL = SUMMARY.model_copy(update={"splits": SUMMARY.splits | {"val": 1000}})
EPOCHS = 9
INT8 = "student.int8.onnx"


def fields(dataset, **more):
    models = {"teacher": "resnet50", "student": ["resnet18", "resnet34"], "method": "kd"}
    return {"dataset": dataset, "training": {"epochs": EPOCHS}} | models | more


def dataset_of(store, summary=LARGE_VAL):
    add_dataset(store)
    return ingest(store, summary)


def started(store, **more):
    id = sweeps.submit(store, PROJECT, parse_sweep(fields(dataset_of(store), **more))).id
    measure(store, claim_job(store))
    return sweeps.get(store, PROJECT, id)


def learn(store, lease, scores, steps=100):
    """Returns the epochs that it was allowed."""
    attempts.record(store, lease, [("distilling", Progress(epochs=EPOCHS))])
    for epoch, score in enumerate(scores, 1):
        at = {"phase": "distilling", "epoch": epoch, "step": steps * epoch}
        try:
            losers.judge(
                store, lease, [Measurement(kind="epoch", **at, values={"val_top1": score})]
            )
        except LeaseLost:
            return epoch - 1
    return len(scores)


def test_a_sweep_drops_trains_and_chooses_on_validation(api, store, refusal):
    dataset = add_dataset(store)
    students = ["resnet10t", "resnet18", "resnet34"]
    body = fields(dataset, student=students, method=["fitnet", "kd"], budget={"max_megabytes": 5})
    response = api.post("/sweeps", json=body)
    path = response.headers["location"]
    assert (response.status_code, response.json()["waiting_for"]["reason"]) == (202, "dataset")
    assert claim_job(store) is None
    ingest(store)
    refusal(api.delete(f"/datasets/{dataset}"), 409, "in_use")

    # The first worker dies, and what it measured comes too late.
    expire(store, dead := claim_job(store))
    screen = claim_job(store)
    with pytest.raises(LeaseLost):
        measure(store, dead)
    measure(store, screen)
    sweep = api.get(path).json()
    assert [(it["student"], it["megabytes"]) for it in sweep["dropped"]] == [("resnet34", 8)]
    assert (sweep["status"], len(sweep["jobs"]), sweep["best"]) == ("running", 4, None)
    refusal(api.delete(path), 409, "sweep_not_finished")

    # One job prepares the teacher, with a method that stores its outputs.
    leader = claim_job(store)
    assert claim_job(store) is None
    first, second = (api.get(f"/jobs/{id}").json() for id in sweep["jobs"][:2])
    assert (first["id"], first["sweep"]) == (leader.subject, sweep["id"])
    assert (first["spec"]["student"]["name"], first["spec"]["method"]["name"]) == ("resnet18", "kd")
    assert second["waiting_for"]["reason"] == "sweep"
    finish(store, leader, validation=0.8, test=0.99)
    # Every student has its turn before any has a second.
    others = [claim_job(store) for _ in range(3)]
    finish(store, others[0], validation=0.7)
    finish(store, others[1], validation=0.9)
    assert api.get(path).json()["finished_at"] is None
    finish(store, others[2], validation=0.95, megabytes=6)

    sweep = api.get(path).json()
    assert (sweep["status"], sweep["best"]) == ("succeeded", others[1].subject)
    assert [
        (it["score"], it["megabytes"], it["latency_ms"], it["within_budget"], it["pareto"])
        for it in sweep["leaderboard"]
    ] == [
        (0.95, 6, 2, False, True),
        (0.9, 4, 4, True, True),
        (0.8, 4, 4, True, False),
        (0.7, 2, 2, True, True),
    ]
    refusal(api.post(f"{path}/cancel"), 409, "sweep_finished")
    assert api.delete(f"/jobs/{sweep['best']}").status_code == 204
    assert api.get("/sweeps").json()["items"][0]["best"] == leader.subject
    # With no job left that could win, it has still succeeded.
    for lease in (leader, others[0]):
        api.delete(f"/jobs/{lease.subject}")
    assert [api.get(path).json()[field] for field in ("status", "best")] == ["succeeded", None]
    assert api.delete(path).status_code == 204
    assert api.get("/jobs").json()["items"] == api.get("/sweeps").json()["items"] == []
    assert len(kept_folders(store)) == 1


@on_postgres
def test_the_next_job_leads_when_the_leader_pauses_fails_or_is_cancelled(store):
    sweep = started(store, method=["kd", "dkd", "none"], student=["resnet18", "resnet34"])
    taught = [id for id in sweep.jobs if jobs.get(store, PROJECT, id).spec.method.name != "none"]
    running = [claim_job(store) for _ in range(3)]
    assert [lease.subject in taught for lease in running] == [True, False, False]
    # The student alone leaves no teacher behind.
    finish(store, running[1], 0.5)
    assert claim_job(store) is None
    leases.fail(store, running[0], Failure(code="diverged", message="It diverged."))
    jobs.pause(store, PROJECT, taught[1])
    jobs.cancel(store, PROJECT, taught[2])
    assert (claim_job(store).subject, claim_job(store)) == (taught[3], None)

    cancelled = sweeps.cancel(store, PROJECT, sweep.id)
    assert (cancelled.status, cancelled.best) == ("cancelled", running[1].subject)
    assert sweeps.cancel(store, PROJECT, sweep.id) == cancelled
    assert {it.status for it in cancelled.leaderboard} == {"succeeded", "failed", "cancelled"}
    with pytest.raises(LeaseLost):
        leases.renew(store, running[2])


@on_postgres
def test_a_resumed_sweep_keeps_its_lineup_and_leaves_its_losers(api, store, refusal):
    body = fields(dataset_of(store), student=list(SIZES))
    path = api.post("/sweeps", json=body).headers["location"]
    measuring = claim_job(store)
    api.post(f"{path}/cancel")
    sweep = api.post(f"{path}/resume").json()
    assert (sweep["status"], sweep["finished_at"]) == ("queued", None)
    with pytest.raises(LeaseLost):
        measure(store, measuring)
    measure(store, claim_job(store))

    first = claim_job(store).subject
    api.post(f"{path}/cancel")
    set_project(store, max_queued_jobs=2)
    refusal(api.post(f"{path}/resume"), 429, "queue_full")
    set_project(store, max_queued_jobs=3)
    assert api.post(f"{path}/resume").json() == api.post(f"{path}/resume").json()
    leader = claim_job(store)
    assert (leader.subject, claim_job(store)) == (first, None)
    learn(store, leader, RISING)
    finish(store, leader, 0.9)
    learn(store, claim_job(store), [0.3] * 9)
    leases.fail(store, failed := claim_job(store), Failure(code="crashed", message="It crashed."))

    assert api.post(f"{path}/resume").json()["status"] == "running"
    again = claim_job(store)
    assert (again.subject, claim_job(store)) == (failed.subject, None)
    finish(store, again, 0.95)
    sweep = api.get(path).json()
    assert (sweep["status"], sweep["best"]) == ("succeeded", failed.subject)
    refusal(api.post(f"{path}/resume"), 409, "sweep_finished")


@on_sqlite
def test_a_sweep_cannot_resume_without_its_dataset(api, store, refusal):
    trained = started(store)
    unmeasured = sweeps.submit(store, PROJECT, trained.spec)
    for sweep in (trained, unmeasured):
        sweeps.cancel(store, PROJECT, sweep.id)
    assert api.delete(f"/datasets/{trained.spec.dataset}").status_code == 204
    for sweep in (trained, unmeasured):
        refusal(api.post(f"/sweeps/{sweep.id}/resume"), 409, "input_deleted")
        assert sweeps.get(store, PROJECT, sweep.id).status == "cancelled"


@on_sqlite
def test_a_sweep_whose_command_was_killed_is_cancelled_until_its_jobs_are_done(store):
    embedded = Store(store.settings, new_scope())
    sweep = started(embedded)
    finish(embedded, claim_job(embedded), 0.9)
    leases.cancel_scope(store, embedded.scope)
    embedded.database.engine.dispose()
    assert sweeps.get(store, PROJECT, sweep.id).status == "cancelled"
    jobs.resume(store, PROJECT, sweep.jobs[1])
    finish(store, claim_job(store), 0.8)
    assert sweeps.get(store, PROJECT, sweep.id).status == "succeeded"


@on_sqlite
def test_a_sweep_says_why_none_of_its_jobs_runs(store):
    register(store, "small")
    sweep = started(store, training={"devices": 2})
    assert (sweep.status, sweep.waiting_for.reason) == ("running", "devices")
    leases.claim(store, "training", "large", devices=2)
    assert sweeps.get(store, PROJECT, sweep.id).waiting_for is None


@on_sqlite
def test_jobs_of_one_student_and_method_are_told_apart(store):
    methods = [{"name": "kd", "temperature": 2}, {"name": "kd", "temperature": 8}, "dkd"]
    board = started(store, student="resnet18", method=methods).leaderboard
    assert [it.options for it in board] == [{"temperature": 2}, {"temperature": 8}, {}]


@on_sqlite
def test_a_sweep_with_no_winner_says_why(store):
    sweep = started(store, budget={"max_latency_ms": 3})
    assert (sweep.status, sweep.error.code, sweep.jobs) == ("failed", "no_student_fits", [])
    assert "resnet18: It takes 4 ms, and max_latency_ms is 3." in sweep.error.message

    spec = parse_sweep(fields(sweep.spec.dataset, student="resnet18"))
    sweep = sweeps.submit(store, PROJECT, spec)
    measure(store, claim_job(store))
    leases.fail(store, claim_job(store), Failure(code="diverged", message="It diverged."))
    error = sweeps.get(store, PROJECT, sweep.id).error
    assert (error.code, error.message.endswith("It diverged.")) == ("no_winner", True)


@on_sqlite
def test_an_int8_file_is_ranked_by_its_own_score_and_latency(store):
    export = {"formats": ["int8"]}
    spec = fields(dataset_of(store), export=export, budget={"max_latency_ms": 9})
    id = sweeps.submit(store, PROJECT, parse_sweep(spec | {"student": list(SIZES)})).id
    measure(store, claim_job(store), INT8)
    for score, latency_ms in [(0.9, 10), (0.6, 5), (0.8, 3)]:
        file = ShippedFile(name=INT8, bytes=10**6, latency_ms=latency_ms, validation=score)
        told = {"validation": 1 - score, "files": [file], "hardware": "a test"}
        lease, result = claim_job(store), RESULT.model_copy(update=told)
        attempts.publish(store, lease, staged(store, lease), [], result, WEIGHTS)
    sweep = sweeps.get(store, PROJECT, id)
    board = [(it.score, it.latency_ms, it.within_budget) for it in sweep.leaderboard]
    assert board == [(0.9, 10, False), (0.8, 3, True), (0.6, 5, True)]
    assert sweep.best == lease.subject


@on_sqlite
def test_students_of_different_sizes_get_one_teacher(store):
    photos = LARGE_VAL.model_copy(update={"median_size": (500, 500)})
    spec = fields(dataset_of(store, photos), student=["resnet18", "mobilevit_xxs"])
    sweep = sweeps.submit(store, PROJECT, parse_sweep(spec))
    measure(store, claim_job(store))
    specs = [jobs.get(store, PROJECT, id).spec for id in sweeps.get(store, PROJECT, sweep.id).jobs]
    assert [(it.training.image_size, it.teacher.image_size) for it in specs] == [
        (224, 256),
        (256, 256),
    ]


RISING = [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.9]


@on_sqlite
@pytest.mark.parametrize(
    ("method", "scores", "stop_early", "epochs"),
    [
        ("dkd", [0.3] * 9, True, 3),
        ("dkd", [0.3] * 9, False, 9),
        # Far behind the leader's end, but not behind where the leader was.
        ("dkd", [score - 0.03 for score in RISING], True, 9),
        # A slow start, and then a steep rise.
        ("dkd", [0.05, 0.2, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.92], True, 9),
        ("dkd", [0.6] + [0.77] * 8, True, 6),
        # The same scores from a smaller student are a point on the Pareto front.
        ("kd", [0.6] + [0.77] * 8, True, 9),
        ("kd", [0.3] * 9, True, 3),
    ],
)
def test_only_a_clear_loser_is_stopped(store, method, scores, stop_early, epochs):
    students = ["resnet34", "resnet18"] if method == "kd" else "resnet34"
    sweep = started(store, student=students, method=["kd", method], stop_early=stop_early)
    learn(store, leader := claim_job(store), RISING)
    finish(store, leader, 0.9)
    assert learn(store, claim_job(store), scores) == epochs
    sweep = sweeps.get(store, PROJECT, sweep.id)
    other = sweep.leaderboard[1]
    assert (other.status, other.score) == (
        "stopped" if epochs < 9 else "running",
        scores[epochs - 1],
    )
    if other.status == "stopped":
        assert (sweep.status, sweep.best) == ("succeeded", leader.subject)
        assert "where resnet34 by kd had" in other.note
        jobs.resume(store, PROJECT, other.job)
        assert learn(store, claim_job(store), scores) == 9


@on_sqlite
def test_no_job_is_judged_on_its_first_steps(store):
    started(store)
    learn(store, leader := claim_job(store), RISING)
    finish(store, leader, 0.9)
    assert learn(store, claim_job(store), [0.3] * 9, steps=10) == 5


def test_a_small_validation_split_shows_no_loser():
    curve = [{"share": 0.1, "score": 0.6}]
    verdicts = [losers.is_clearly_behind(curve, 0.5, 0.8, images, 0.02) for images in (20, 200)]
    assert verdicts == [False, True]


def test_equals_share_the_front_and_the_faster_wins():
    def entry(job, score, latency_ms, status="succeeded"):
        rest = {"student": "s", "method": "kd", "megabytes": 1, "gmacs": 1}
        return Entry(job=job, score=score, latency_ms=latency_ms, status=status, **rest)

    entries = [entry("live", 1, 1, "running"), entry("slow", 0.9, 3)]
    ranked = leaderboard.rank([*entries, entry("a", 0.9, 2), entry("b", 0.9, 2)])
    assert [it.job for it in ranked] == ["a", "b", "slow", "live"]
    assert [it.pareto for it in ranked] == [True, True, False, False]


@on_postgres
def test_a_sweep_is_checked_counted_and_submitted_once(api, store, refusal):
    dataset = dataset_of(store)
    for more, code, start in [
        ({"student": ["resnet18", "resnet19"]}, "unknown_model", "student: "),
        ({"student": "auto", "teacher": "resnet19"}, "unknown_model", "teacher: "),
        ({"teacher": None}, "invalid_spec", "teacher: "),
        ({"student": []}, "invalid_spec", "student: "),
        ({"method": ["kd", {"name": "dkd", "heat": 1}]}, "invalid_spec", "method.1.heat: "),
        ({"budget": {"max_megabytes": 0}}, "invalid_spec", "budget.max_megabytes: "),
        ({"training": {"recipe": "paper"}}, "invalid_spec", "training.recipe: "),
        ({"export": {"formats": ["torchscript"]}}, "invalid_spec", "export.formats: "),
        (
            {"student": "auto", "method": [{"name": "kd", "weight": n} for n in range(7)]},
            "invalid_spec",
            "student: ",
        ),
    ]:
        answer = api.post("/sweeps", json=fields(dataset, **more))
        assert refusal(answer, 422, code).startswith(start)

    set_project(store, max_queued_jobs=3)
    with Client(str(api.base_url), KEY) as client:
        sweep = client.submit_sweep(fields(dataset), idempotency_key="once")
        assert client.submit_sweep(fields(dataset), idempotency_key="once").id == sweep.id
        with pytest.raises(HkdError, match="another spec"):
            client.submit_sweep(fields(dataset), method="dkd", idempotency_key="once")
        # Its two jobs do not exist yet, and have their places.
        refusal(api.post("/sweeps", json=fields(dataset)), 429, "queue_full")
        client.cancel(client.submit(spec_for(dataset)).id)
        assert client.cancel_sweep(sweep.id).status == "cancelled"
        assert client.project(PROJECT).queued_jobs == 0
        client.delete_sweep(sweep.id)
        assert list(client.sweeps()) == []


@on_sqlite
def test_auto_leaves_out_what_cannot_be_trained(store):
    store.settings.allowed_weights = ["resnet*", "deit*", "mobilenetv2*"]
    spec = fields(dataset_of(store), student="auto", training={"image_size": 100})
    sweeps.submit(store, PROJECT, parse_sweep(spec))
    _, students, dropped = screenings.start(store, claim_job(store))
    assert [it.requests[0].student.name for it in students] == ["mobilenetv2_100", "resnet18"]
    reasons = {it.student: it.reason for it in dropped}
    assert len(reasons) == len(AUTO_STUDENTS) - 2
    assert "multiples of its patch" in reasons["deit_tiny_patch16_224"]


@on_postgres
def test_a_worker_on_another_machine_gets_the_teachers_outputs(store, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "COMMAND", scripted_sweep.COMMAND)
    elsewhere = {"home": tmp_path / "elsewhere", "storage_url": store.storage.local_root.as_uri()}
    other = Store(store.settings.model_copy(update=elsewhere))
    register(store, "here"), register(other, "there")

    def work(machine):
        lease = claim_job(machine)
        with ExitStack() as holds, (tmp_path / "log").open("a") as log:
            attempt = Attempt(machine, lease, tmp_path / lease.subject, holds, Event())
            Supervisor(attempt, process.Child(60, log, [], {})).run()
        [tail] = events.tails(store, [events.Cursor(PROJECT, lease.subject, 0)]).values()
        return "The teacher runs." in str(tail.events)

    spec = parse_sweep(fields(dataset_of(store), student=list(scripted_sweep.SCORES)))
    id = sweeps.submit(store, PROJECT, spec).id
    assert [work(store), work(store), work(other), work(other)] == [False, True, False, False]
    other.database.engine.dispose()
    # No method of this sweep reads the maps.
    assert [file.name for file in other.settings.cache.glob("*/outputs/*/*")] == ["views.logits"]
    sweep = sweeps.get(store, PROJECT, id)
    assert [it.status for it in sweep.leaderboard] == ["succeeded", "succeeded", "stopped"]
    assert not any("outputs" in folder for folder in kept_folders(store))
