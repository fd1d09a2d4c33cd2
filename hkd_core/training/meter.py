"""Averages of loss terms and speed, which cost the device no wait until they are read."""

import time
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hkd_core.team import Team


class Meter:
    def __init__(self, batch_size: int, team: Team) -> None:
        self.batch_size, self.team = batch_size, team
        self._pending: list[dict[str, Tensor]] = []
        self._epoch: Counter[str] = Counter()
        self._since = time.perf_counter()

    def add(self, terms: dict[str, Tensor]) -> None:
        self._pending.append(terms)

    def read_steps(self) -> dict[str, float]:
        """The means since the last reading, over all devices."""
        steps = len(self._pending)
        terms = torch.stack([term for step in self._pending for term in step.values()])
        own = terms.view(steps, -1).sum(dim=0).tolist()
        sums = np.mean(self.team.gather(own), axis=0).tolist()
        now = time.perf_counter()
        totals: Any = dict(zip(self._pending[0], sums, strict=True))
        totals |= {"steps": steps, "seconds": now - self._since}
        self._epoch.update(totals)
        self._pending, self._since = [], now
        return self._means(totals)

    def read_epoch(self) -> dict[str, float]:
        """The means of the epoch, whose steps have all been read. Its time runs until now."""
        totals: Any = self._epoch
        totals["seconds"] += time.perf_counter() - self._since
        self._epoch, self._since = Counter(), time.perf_counter()
        return self._means(totals)

    def _means(self, totals: dict[str, Any]) -> dict[str, float]:
        terms = {name: total / totals["steps"] for name, total in totals.items()}
        del terms["steps"]
        speed = self.batch_size / terms.pop("seconds")
        return terms | {"loss": sum(terms.values()), "images_per_second": speed}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch = Counter(state)
