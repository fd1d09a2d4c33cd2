import sys

from hkd_store import datasets
from hkd_store.settings import IN_PROCESS
from hkd_store.store import Store
from hkd_worker import cache
from hkd_worker.worker import Worker
from tests.support.store import PROJECT, SUMMARY, ready_dataset


def test_teacher_outputs_go_with_the_last_dataset_of_their_digest(store):
    quiet = Store(store.settings.model_copy(update={"broker_url": IN_PROCESS}))

    def left_after_a_worker():
        with Worker(quiet, sys.stderr, expected_jobs=0).running():
            pass
        return [file for file in files if file.exists()]

    copies = [ready_dataset(store, sha256) for sha256 in "ab"]
    own, other = (cache.folder(store, project) for project in (PROJECT, "other"))
    files = unrelated, used, *_ = [
        own / "exports" / ("e" * 64) / "file",
        own / "outputs" / SUMMARY.digest / "teacher" / "file",
        own / "outputs" / ("e" * 64) / "teacher" / "file",
        other / "outputs" / SUMMARY.digest / "teacher" / "file",
    ]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    for dataset in copies:
        assert left_after_a_worker() == [unrelated, used]
        datasets.delete(store, PROJECT, dataset)
    assert left_after_a_worker() == [unrelated]
    assert list((own / "outputs").iterdir()) == []
    quiet.database.engine.dispose()
