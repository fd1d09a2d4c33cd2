"""What the dashboard asks of the service: its files, its link, pictures and thinned curves."""

import re
from io import BytesIO

import httpx
import numpy as np
import pytest
from PIL import Image
from sqlalchemy import event, insert, update

from hkd.errors import Unauthorized
from hkd.images import decode
from hkd.resources import Measurement
from hkd.shards import SPLITS
from hkd_api.dashboard import sign_in
from hkd_core.data.dataset import Dataset
from hkd_core.ingest import shards
from hkd_store import history, pictures
from hkd_store.tables import EventRow, JobRow
from tests.support.images import write_folder
from tests.support.store import PROJECT, add_dataset, ready_dataset, stored_dataset, submit

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@on_sqlite
def test_the_page_and_all_that_it_names_come_with_no_key(api, refusal):
    with httpx.Client(base_url=api.base_url) as stranger:
        page = stranger.get("/")
        named = re.findall(r'(?:src|href)="([^#][^"]*)"', page.text)
        assert "dashboard/main.js" in named
        assert {stranger.get(name).status_code for name in named if ":" not in name} == {200}
        assert not [name for name in named if ":" in name or name.startswith("/")]
        assert "unsafe" not in page.headers["content-security-policy"]
        for name in ("nothing.js", "css", "%2e%2e/files.py", "%00"):
            refusal(stranger.get(f"/dashboard/{name}"), 404, "not_found")


def test_no_code_works_before_a_link_is_made_or_after_its_time(monkeypatch):
    invitation = sign_in.Invitation()
    with pytest.raises(Unauthorized):
        invitation.redeem("")
    monkeypatch.setattr(sign_in, "MINUTES", 0)
    with pytest.raises(Unauthorized):
        invitation.redeem(invitation.link("").rpartition("/")[2])


@on_sqlite
def test_pictures_are_those_that_training_reads(api, store, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    monkeypatch.setattr(shards, "_BATCH_IMAGES", 7)
    monkeypatch.setattr(pictures, "_ROWS_A_READ", 5)
    photos = write_folder(tmp_path / "photos", per_class=20, splits=["train", "test"])
    # No browser shows this format.
    Image.new("RGB", (1200, 600), "blue").save(photos / "test" / "class_0" / "0.tiff")
    id = stored_dataset(store, photos)
    stored = Dataset(tmp_path / "photos-shards")
    for name in SPLITS:
        split = stored.split(name)
        for position in range(len(split)):
            assert pictures.read(store, PROJECT, id, name, position) == split.read(position)
        refusal(api.get(f"/datasets/{id}/pictures/{name}/{len(split)}"), 404, "picture_not_found")

    thumbnail = api.get(f"/datasets/{id}/pictures/test/0").content
    assert Image.open(BytesIO(thumbnail), formats=["JPEG"]).size == (256, 128)
    np.testing.assert_allclose(decode(thumbnail).getpixel((9, 9)), (0, 0, 255), atol=3)

    first = api.get(f"/datasets/{id}/samples?limit=2").json()
    rest = api.get(f"/datasets/{id}/samples?after={first['next']}").json()
    classes, labels = first["items"] + rest["items"], stored.split("train").labels
    assert ([it["name"] for it in classes], rest["next"]) == (stored.summary.classes, None)
    for label, it in enumerate(classes):
        own = np.flatnonzero(labels == label)
        assert (it["images"], len(set(it["pictures"]))) == (len(own), pictures.SAMPLES)
        assert set(it["pictures"]) < set(own)
        assert max(it["pictures"]) >= own[-3]

    refusal(api.get(f"/datasets/{add_dataset(store, 'b')}/samples"), 409, "dataset_not_ready")


def recorded(store, phases, steps_an_epoch, gap=1):
    """A job with these steps in each phase, and its metrics. Progress leaves gaps in `seq`."""
    job, metrics = submit(store, ready_dataset(store)), []
    for phase, steps in phases.items():
        for step in range(1, steps + 1):
            epoch = -(-step // steps_an_epoch)
            for kind in ["step"] if step % steps_an_epoch else ["step", "epoch"]:
                metric = {"kind": kind, "phase": phase, "epoch": epoch, "step": step}
                metrics.append(metric | {"values": {"loss": 1}, "seq": 3 + gap * len(metrics)})
    rows = [{"seq": 2, "type": "log", "measured": None, "data": {"message": "Begun."}}] + [
        {"seq": it["seq"], "type": "metric", "measured": Measurement(**it).identity, "data": it}
        for it in metrics
    ]
    with store.database.write() as session:
        session.execute(insert(EventRow).values(project=PROJECT, job_id=job), rows)
        session.execute(update(JobRow).values(last_event=metrics[-1]["seq"]))
    return job, metrics


def test_a_short_history_is_whole_despite_gaps(api, store):
    job, metrics = recorded(store, {"teacher": 10, "distilling": 43}, 10, gap=400)
    expected = {"seq": metrics[-1]["seq"], "metrics": metrics, "log": ["Begun."]}
    assert api.get(f"/jobs/{job}/history").json() == expected


def test_a_long_history_is_thinned_phase_by_phase(store):
    job, metrics = recorded(store, {"teacher": 20, "distilling": 5005}, 20)
    found = history.thinned(store, PROJECT, job, 50).metrics

    def steps(phase, kind):
        return [it.step for it in found if (it.phase, it.kind) == (phase, kind)]

    assert steps("teacher", "step") == list(range(1, 21))
    for kind, last in (("step", 5005), ("epoch", 5000)):
        shown = steps("distilling", kind)
        assert 45 <= len(shown) <= 100
        assert shown[-1] == last
        assert max(np.diff([0, *shown])) < 250
    assert all(it.model_dump() in metrics for it in found)


@on_sqlite
def test_a_history_reads_only_the_rows_that_it_gives(store):
    job, metrics = recorded(store, {"distilling": 20_000}, 10_000)
    instructions = []

    @event.listens_for(store.database.engine, "checkout")
    def count(connection, *_):
        connection.set_progress_handler(lambda: instructions.append(None), 1)

    history.thinned(store, PROJECT, job, 20)
    assert 0 < len(instructions) < len(metrics) / 2
