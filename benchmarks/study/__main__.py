"""Compares the methods at equal epochs and equal tuning. `design.py` says on what.

    OMP_NUM_THREADS=1 python benchmarks/study DATA results.jsonl --work scratch

DATA holds the cases' archives. A second run goes on where the first stopped, so delete the lines
that a change to the engine has outdated. Processes with different `--cases` can share the results.
Times are CPU time, which says little with more threads than one, or on a GPU.
"""

import argparse
from pathlib import Path

from design import CASES
from report import plot, table
from runs import Runner, read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for teachers and their outputs")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--trials", action="store_true", help="tune, and leave the test splits alone"
    )
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    args.results.touch()
    for name in args.cases:
        runner = Runner(name, CASES[name], args.data, args.work, args.results)
        if args.trials:
            print(name, runner.tune())
        else:
            runner.compare()
    print(table(read(args.results)))
    if args.plot:
        plot(read(args.results), args.plot)


if __name__ == "__main__":
    main()
