"""The order in which a split's images are drawn: endless, and a pure function of the position."""

import numpy as np
from numpy.typing import NDArray


class Order:
    def __init__(self, labels: NDArray[np.int64], balanced: bool, seed: int) -> None:
        self.labels, self.balanced, self.seed = labels, balanced, seed
        self._latest: tuple[int, NDArray[np.int64]] | None = None

    def __getitem__(self, position: int) -> tuple[int, int]:
        """An image, and the number of its view, which no other position gives that image."""
        round_, place = divmod(position, len(self.labels))
        if self._latest is None or self._latest[0] != round_:
            self._latest = round_, self._draw(round_)
        return int(self._latest[1][place]), position if self.balanced else round_

    def _draw(self, round_: int) -> NDArray[np.int64]:
        random = np.random.default_rng([self.seed, round_])
        if not self.balanced:
            return random.permutation(len(self.labels))
        chances = 1 / np.bincount(self.labels)[self.labels]
        return random.choice(len(chances), len(chances), p=chances / chances.sum())
