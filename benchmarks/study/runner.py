"""Hands a case's jobs to a pool, each once what it needs is there, and saves each result."""

import asyncio
import json
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from design import SEEDS, TRIALS, Case, Stage, spec_of
from runs import adapt, run, write_trial_data

Row = dict[str, Any]


def read(results: Path) -> list[Row]:
    return [json.loads(line) for line in results.read_text().splitlines()]


class Runner:
    def __init__(
        self, name: str, case: Case, data: Path, work: Path, results: Path, pool: Executor
    ) -> None:
        self.name, self.case, self.results, self.pool = name, case, results, pool
        self.archives, self.work = data, work / name
        self.data = {"trial": self.work / "trial-data", "final": data / case.data}
        self._begun: dict[tuple[Any, ...], asyncio.Future[Any]] = {}

    async def tune(self) -> dict[str, dict[str, Any]]:
        """Each method's best trial, by its top-1 on images outside `test`."""

        async def best(method: str, trials: list[dict[str, Any]]) -> dict[str, Any]:
            runs = (self._run("trial", method, method, trial, SEEDS[0]) for trial in trials)
            scores = [row["top1"] for row in await asyncio.gather(*runs)]
            return trials[scores.index(max(scores))]

        chosen = await asyncio.gather(*(best(*item) for item in TRIALS.items()))
        return dict(zip(TRIALS, chosen, strict=True))

    async def compare(self) -> None:
        tuned = await self.tune()
        runs = [self._run("final", m, m, tuned[m], seed) for seed in SEEDS for m in tuned]
        for label, extra in self.case.extras.items():
            method = extra["method"]["name"]
            fields = _merged(tuned.get(method, {}), extra)
            runs.append(self._run("final", label, method, fields, SEEDS[0]))
        await asyncio.gather(*runs)

    async def _run(
        self, stage: Stage, label: str, method: str, fields: dict[str, Any], seed: int
    ) -> Row:
        """Unless the results have it already."""
        spec = spec_of(self.case, stage, method, fields, seed)
        key = {"case": self.name, "stage": stage, "label": label, "spec": spec}
        for row in read(self.results):
            if key.items() <= row.items():
                return row
        data, teacher = self.data[stage], None
        if stage == "trial":
            await self._once(write_trial_data, self.archives / self.case.trial_data, data)
        if method != "none":
            size = spec["training"]["image_size"]
            teacher = await self._once(adapt, data, self.case.teacher, size, self.work / stage)
        row = key | await asyncio.wrap_future(self.pool.submit(run, data, spec, teacher))
        with self.results.open("a") as file:
            print(json.dumps(row), file=file)
        print(self.name, stage, label, f"{row['top1']:.4f} in {row['seconds']} s", flush=True)
        return row

    def _once(self, *call: Any) -> asyncio.Future[Any]:
        if call not in self._begun:
            self._begun[call] = asyncio.wrap_future(self.pool.submit(*call))
        return self._begun[call]


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {part: first.get(part, {}) | second.get(part, {}) for part in first | second}
