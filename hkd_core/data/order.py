"""The order in which a split's images are drawn: endless, and a pure function of the position."""

import numpy as np
from numpy.typing import NDArray


class Order:
    """Groups take turns, and each goes through all of its images before it repeats one.

    With `balanced`, each class is a group. Otherwise there is one.
    """

    def __init__(self, labels: NDArray[np.int64], balanced: bool, seed: int) -> None:
        groups = labels if balanced else np.zeros_like(labels)
        ends = np.cumsum(np.unique_counts(groups).counts)
        self._groups = np.split(np.argsort(groups, kind="stable"), ends[:-1])
        self._turns, self.seed = np.arange(len(self._groups)), seed
        self._latest: dict[int, tuple[int, NDArray[np.int64]]] = {}

    @property
    def cycle(self) -> int:
        """The positions in which every image is drawn at least once."""
        return len(self._groups) * max(map(len, self._groups))

    def __getitem__(self, position: int) -> tuple[int, int]:
        """An image, and the number of its view, which no other position gives that image."""
        group, _ = self._draw(len(self._groups), self._turns, position)
        return self._draw(group, self._groups[group], position // len(self._groups))

    def _draw(self, deck: int, cards: NDArray[np.int64], number: int) -> tuple[int, int]:
        """The numbered card, and its round, of a deck that is shuffled whenever it runs out."""
        round_, place = divmod(number, len(cards))
        if deck not in self._latest or self._latest[deck][0] != round_:
            random = np.random.default_rng([self.seed, round_, deck])
            self._latest[deck] = round_, random.permutation(cards)
        return int(self._latest[deck][1][place]), round_
