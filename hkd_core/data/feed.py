"""A job's view of its dataset: hands out batches, and decodes each image once for all of them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hkd.errors import InvalidInput
from hkd.preprocess import Preprocess
from hkd.resources import SplitName
from hkd.spec import Training
from hkd_core.data.batches import ScoringBatches, Stream, TrainingBatches
from hkd_core.data.dataset import Dataset
from hkd_core.data.order import Order
from hkd_core.data.pictures import Pictures
from hkd_core.data.views import Size, Views, to_working_size, working_sizes


class Feed:
    def __init__(
        self,
        dataset: Dataset,
        preprocess: Preprocess,
        training: Training,
        scratch: Path,
        rank: int = 0,
    ) -> None:
        """Training batches are the share of device `rank`. All devices have the same `scratch`."""
        self.dataset, self.preprocess, self.settings = dataset, preprocess, training
        self.scratch, self.rank = scratch, rank

    def training(
        self,
        sizes: Sequence[Size],
        batch_size: int,
        seed: int,
        unlabelled_ratio: float = 0,
        views: int | None = None,
        with_val: bool = False,
    ) -> TrainingBatches:
        """Full batches of the same crops at each of `sizes`, with so many `views` an image."""
        names: list[SplitName] = ["train", "val"] if with_val else ["train"]
        splits = self.dataset.summary.splits
        unlabelled = 0
        if unlabelled_ratio:
            unlabelled = min(max(round(batch_size * unlabelled_ratio), 1), batch_size - 1)
        # More than the split holds would repeat images in a batch; batch norm needs two.
        labelled = min(batch_size - unlabelled, max(sum(splits[name] for name in names), 2))
        sizes = list(dict.fromkeys(sizes))
        streams = [self._stream(names, sizes, labelled, seed, views)]
        if unlabelled:
            count = min(unlabelled, splits["unlabelled"])
            streams.append(
                self._stream(["unlabelled"], sizes, count, seed + 2**32, views, labelled)
            )
        batches = TrainingBatches(streams, len(self.preprocess.classes), self.settings.devices)
        if not batches.most_parts:
            raise InvalidInput(
                "too_many_devices",
                f"training.devices: {batches.devices} devices cannot share a batch of "
                f"{batches.size} images, since each needs two. Use at most {batches.size // 2}.",
            )
        return batches

    def scoring(self, name: SplitName, size: Size, per_class: int | None = None) -> ScoringBatches:
        """The split as the exported student sees it, or a sample of so many images `per_class`."""
        split = self.dataset.split(name)
        file = self.scratch / f"{name}-scoring-{size[0]}x{size[1]}.pixels"
        sizes, least_side = np.tile(size, (len(split), 1)), self.preprocess.least_side(size)
        pictures = Pictures(split, sizes, self.preprocess.apply, file, least_side)
        if per_class is None:
            return ScoringBatches(pictures, range(len(split)))
        order = np.random.default_rng(0).permutation(len(split))
        labels = split.labels[order]
        sample = [order[labels == label][:per_class] for label in np.unique(labels)]
        return ScoringBatches(pictures, np.concatenate(sample).tolist())

    def _stream(
        self,
        names: list[SplitName],
        sizes: list[Size],
        count: int,
        seed: int,
        most_views: int | None,
        dealt: int = 0,
    ) -> Stream:
        """Earlier streams have `dealt` rows of the batch."""
        split = self.dataset.split(*names)
        file = self.scratch / "{}-{}x{}.pixels".format("+".join(names), *np.max(sizes, axis=0))
        pictures = Pictures(split, working_sizes(split.sizes, sizes), to_working_size, file)
        height, width = self.preprocess.image_size
        fit, augment = self.preprocess.fit, self.settings.augment
        balanced = "train" in names and self.settings.metric != "top1"
        views = Views(pictures, sizes, width / height, fit, augment, seed)
        order = Order(split.labels, balanced, seed)
        period = math.ceil(most_views * order.cycle / count) if most_views else None
        facts = [file.stem, sizes[-1], width / height, fit, augment.model_dump(), balanced, seed]
        # Counted as if dealt in turn, so that shares of the batch differ by one image at most.
        takers = np.arange(dealt, dealt + count) % self.settings.devices
        rows = range(int(np.sum(takers < self.rank)), int(np.sum(takers <= self.rank)))
        return Stream(views, order, count, rows, period, facts)
