"""The teacher's outputs that a sweep keeps in storage, for its jobs on other machines."""

from hkd_store import folders, leases, lineup, quotas, workers
from hkd_store.folders import Written
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import SweepRow


def wanted_by(store: Store, lease: Lease, sweep: str) -> set[str]:
    """The methods of the jobs that wait, unless this process is the only one to run them."""
    with leases.held(store, lease) as (session, task):
        if workers.count_processes(session, task.scope) < 2:
            return set()
        members = lineup.members(session, lease.project, sweep)
        return {job.spec["method"]["name"] for job, its in members if its.state == "waiting"}


def check_room(store: Store, lease: Lease, size: int) -> None:
    with store.database.read() as session:
        quotas.check_storage(session, lease.project, "sweep", more=size)


def keep(store: Store, lease: Lease, sweep: str, files: Written, sizes: dict[str, int]) -> None:
    """The first stay, since a job may be reading them. They go when the sweep's last job ends."""
    with leases.held(store, lease, lock_project=True) as (session, _):
        row = session.get_one(SweepRow, (lease.project, sweep))
        if row.folder is None:
            row.folder, row.outputs = folders.keep(session, files), sizes


def find(store: Store, lease: Lease, sweep: str) -> tuple[str | None, dict[str, int]]:
    """The folder, and the bytes of each of its files."""
    with store.database.read() as session:
        row = session.get_one(SweepRow, (lease.project, sweep))
        return row.folder, row.outputs
