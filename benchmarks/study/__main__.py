"""Compares the methods at equal epochs and equal tuning. `design.py` says on what.

    python benchmarks/study DATA results.jsonl --work scratch

DATA holds the cases' archives. A second run goes on where the first stopped, so delete the lines
that a change to the engine has outdated. As many jobs run at once as there are cores.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from design import CASES
from report import plot, table, trial_table
from runner import Runner, read
from runs import take_cores


async def study(runners: list[Runner], only_trials: bool) -> None:
    """A job that fails does not stop the others."""
    work = (runner.tune() if only_trials else runner.compare() for runner in runners)
    endings = await asyncio.gather(*work, return_exceptions=True)
    for error in (ending for ending in endings if isinstance(ending, Exception)):
        logging.error("A job failed.", exc_info=error)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for the adapted teachers")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--trials", action="store_true", help="leave the test splits alone")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    args.results.touch()
    spawn, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    shares = spawn.SimpleQueue()
    for core in cores:
        shares.put({core})
    with ProcessPoolExecutor(len(cores), spawn, take_cores, [shares]) as pool:
        runners = [
            Runner(n, CASES[n], args.data, args.work, args.results, pool) for n in args.cases
        ]
        asyncio.run(study(runners, args.trials))
    rows = read(args.results)
    print(trial_table(rows), table(rows), sep="\n\n")
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
