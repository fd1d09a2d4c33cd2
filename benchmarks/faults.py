"""Throws random faults at jobs on the real engine, and checks that each ends as if undisturbed.

    python -m benchmarks.faults --jobs 20 --faults 100

It starts its own Postgres, Redis, API and workers, with the default leases. The faults and the
invariants are those of `tests/faults`. If one is broken it exits with 1, and keeps the logs.
"""

import argparse
import shutil
import sys
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median
from tempfile import mkdtemp
from threading import Lock

from benchmarks.service_setup import HKD, row, table
from hkd_core.training.checkpoints import MOST_SECONDS_APART
from tests.faults import faults
from tests.faults.cluster import Cluster, cluster
from tests.faults.invariants import Outcome, check_cluster, check_job, outcome_of
from tests.faults.victim import Victim
from tests.support.images import write_folder, zip_bytes
from tests.support.store import spec_for

Fault = Callable[[Victim], None]
TRAINING = {"image_size": 32, "batch_size": 8, "lr": 0.003}
PROMISED_SECONDS = 30
# The share of faults that do not wait for their attempt to train.
EARLY = 0.2
# After these the job's worker is gone, and another has to go on.
TAKEOVERS = (
    faults.kill_worker,
    faults.kill_worker_of_hung_child,
    faults.freeze_worker,
    faults.terminate_worker,
    faults.kill_serve,
)


def prepare(service: Cluster, folder: Path, epochs: int) -> dict:
    """The spec of every job. PAT has the most state to lose."""
    photos = zip_bytes(write_folder(folder / "photos", per_class=21))
    dataset = service.ask("POST", "/datasets", content=photos).json()["id"]
    export = {"formats": ["torchscript"]}
    teacher = service.submit(spec_for(dataset, training=TRAINING | {"epochs": 15}, export=export))
    outcome_of(service, teacher)
    method, training = {"name": "pat", "queries": 16, "width": 16}, TRAINING | {"epochs": epochs}
    return spec_for(dataset, teacher=teacher, method=method, training=training, export=export)


def draw(random: Random, number: int, jobs: int) -> tuple[list[Fault], list[Fault]]:
    """Each kind about as often as another. A race with the end is for every other job."""

    def shuffled(kinds: list[Fault], size: int) -> list[Fault]:
        rounds = (random.sample(kinds, len(kinds)) for _ in range(size // len(kinds) + 1))
        return [fault for deck in rounds for fault in deck][:size]

    races = min(jobs // 2, number)
    return shuffled(faults.MIDWAY, number - races), shuffled(faults.AT_END, races)


class Campaign:
    def __init__(self, service: Cluster, spec: dict, options: argparse.Namespace) -> None:
        self.service, self.spec, self.options = service, spec, options
        self.undisturbed = outcome_of(service, service.submit(spec))
        steps = [event for event in self.undisturbed.events if event.type == "metric"]
        elapsed = (steps[-1].created_at - steps[0].created_at).total_seconds()
        self.step_seconds = elapsed / (steps[-1].data["step"] - steps[0].data["step"])
        self.midway, self.races = draw(Random(options.seed), options.faults, options.jobs)
        self.each = -(-len(self.midway) // options.jobs)
        self.struck: list[tuple[Fault, Victim]] = []
        self.outcomes: dict[str, Outcome] = {}
        self.broken: list[str] = []
        self.submitted = 0
        self._lock = Lock()

    def run(self) -> None:
        with ThreadPoolExecutor(self.options.at_once) as pool:
            for hand in [pool.submit(self._keep_striking) for _ in range(self.options.at_once)]:
                hand.result()
        with self._noting("the cluster"):
            check_cluster(self.service)

    def _keep_striking(self) -> None:
        """A fault that misses is kept for a later job, so there may be more jobs than asked for."""
        while True:
            with self._lock:
                number = self.submitted
                if self.broken or not (number < self.options.jobs or self.midway or self.races):
                    return
                self.submitted += 1
                midway, self.midway = self.midway[: self.each], self.midway[self.each :]
                race = [self.races.pop()] if self.races and (number % 2 or not midway) else []
            job = self.service.submit(self.spec)
            with self._noting(job):
                self._strike(job, midway + race, Random(f"{self.options.seed} {number}"))

    def _strike(self, job: str, planned: list[Fault], random: Random) -> None:
        for fault in planned:
            early = fault in faults.AT_END or random.random() < EARLY
            victim = faults.strike(fault, self.service, job, random, early)
            print(job, fault.__name__, "struck" if victim else "missed", file=sys.stderr)
            with self._lock:
                if victim:
                    self.struck.append((fault, victim))
                else:
                    (self.races if fault in faults.AT_END else self.midway).append(fault)
            if victim and fault is faults.delete_at_end:
                return
        most = MOST_SECONDS_APART / self.step_seconds
        self.outcomes[job] = check_job(self.service, job, self.undisturbed, most)

    @contextmanager
    def _noting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.broken.append(f"{subject}: {error!r}")


def recovery(victim: Victim, outcome: Outcome) -> dict[str, float]:
    """Seconds from the fault until the next attempt was claimed, and until it trained."""
    seconds: dict[str, float] = {}
    for at, kind, data in outcome.events:
        if kind == "status" and data["attempt"] == victim.attempt + 1:
            stage = "claimed" if data["phase"] == "preparing" else "training"
            seconds.setdefault(stage, (at - victim.struck_at).total_seconds())
    return seconds


def report(campaign: Campaign) -> None:
    times: dict[tuple[Fault, str], list[float]] = defaultdict(list)
    for fault, victim in campaign.struck:
        if victim.exit_seconds is not None:
            times[fault, "exited"].append(victim.exit_seconds)
        if fault in TAKEOVERS and victim.was_ended and victim.job in campaign.outcomes:
            for stage, seconds in recovery(victim, campaign.outcomes[victim.job]).items():
                times[fault, stage].append(seconds)
    table("Fault", "Times", "Exited after (s)", "Claimed after (s)", "Training after (s)")
    counts = Counter(fault for fault, _ in campaign.struck)
    for fault in (*faults.MIDWAY, *faults.AT_END):
        cells = (spread(times[fault, stage]) for stage in ("exited", "claimed", "training"))
        row(fault.__name__, counts[fault], *cells)
    outcomes = campaign.outcomes.values()
    repeated = [n * campaign.step_seconds for it in outcomes for n in it.repeated_steps[1:]]
    table("Figure", "Value")
    row("Faults", len(campaign.struck))
    row("Jobs", campaign.submitted)
    row("Ended once, with the undisturbed run's weights and epochs", len(outcomes))
    row("Deleted", counts[faults.delete_at_end])
    row("Attempts that were cut short", sum(len(outcome.causes) for outcome in outcomes))
    row("Training repeated by a resume (s)", spread(repeated))
    late = sum(seconds > PROMISED_SECONDS for own in times.values() for seconds in own)
    row(f"Times above {PROMISED_SECONDS} s", late)
    row("Invariants broken", len(campaign.broken))


def spread(seconds: list[float]) -> str:
    return f"median {median(seconds):.1f}, most {max(seconds):.1f}" if seconds else ""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=20)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=3, help="jobs; there are two more workers")
    parser.add_argument("--epochs", type=int, default=25)
    options, began = parser.parse_args(), time.monotonic()
    folder = Path(mkdtemp(prefix="hkd-faults-"))
    print(f"The logs are in {folder}", file=sys.stderr)
    with cluster(folder, HKD, options.at_once + 2) as service:
        campaign = Campaign(service, prepare(service, folder, options.epochs), options)
        campaign.run()
    report(campaign)
    row("Minutes", f"{(time.monotonic() - began) / 60:.1f}")
    if campaign.broken:
        sys.exit("\n".join(campaign.broken))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
