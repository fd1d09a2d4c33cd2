"""Averages of loss terms and speed, which cost the device no wait until they are read."""

import time
from collections import Counter
from typing import Any

import torch
from torch import Tensor


class Meter:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self._pending: list[dict[str, Tensor]] = []
        self._epoch: Counter[str] = Counter()
        self._since = time.perf_counter()

    def add(self, terms: dict[str, Tensor]) -> None:
        self._pending.append(terms)

    def read_steps(self) -> dict[str, float]:
        """The means since the last reading."""
        sums = torch.stack([torch.stack(list(terms.values())) for terms in self._pending]).sum(0)
        totals: dict[str, Any] = dict(zip(self._pending[0], sums.tolist(), strict=True))
        now = time.perf_counter()
        totals |= {"steps": len(self._pending), "seconds": now - self._since}
        self._epoch.update(totals)
        self._pending, self._since = [], now
        return self._means(totals)

    def read_epoch(self) -> dict[str, float]:
        """The means of the epoch, whose steps have all been read."""
        totals, self._epoch, self._since = dict(self._epoch), Counter(), time.perf_counter()
        return self._means(totals)

    def _means(self, totals: dict[str, Any]) -> dict[str, float]:
        steps, seconds = totals.pop("steps"), totals.pop("seconds")
        terms = {name: total / steps for name, total in totals.items()}
        speed = steps * self.batch_size / seconds
        return terms | {"loss": sum(terms.values()), "images_per_second": speed}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch = Counter(state)
