"""Averages of loss terms and speed, which cost the device no wait until they are read."""

import time
from collections import Counter
from typing import Any

import torch
from torch import Tensor

# Each total has the number of steps that went into it, since not every step has every term.
COUNTED = "steps of "


class Meter:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self._pending: list[tuple[str, Tensor]] = []
        self._epoch: Counter[str] = Counter()
        self._since = time.perf_counter()

    def add(self, terms: dict[str, Tensor]) -> None:
        self._pending += terms.items()

    def read_steps(self) -> dict[str, float]:
        """The means since the last reading."""
        names, terms = zip(*self._pending, strict=True)
        totals: Any = Counter()
        for name, value in zip(names, torch.stack(terms).tolist(), strict=True):
            totals.update({name: value, COUNTED + name: 1})
        now = time.perf_counter()
        totals["seconds"] = now - self._since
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
        terms = {n: totals[n] / totals[COUNTED + n] for n in totals if COUNTED + n in totals}
        speed = totals[COUNTED + "ce"] * self.batch_size / totals["seconds"]
        return terms | {"loss": sum(terms.values()), "images_per_second": speed}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch = Counter(state)
