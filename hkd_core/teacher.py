"""Fits a teacher to the dataset's classes, keeps it for later jobs, and makes sure it is useful."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import timm
import torch
from torch import nn

from hkd.errors import InvalidInput
from hkd.recipes import default_batch_size
from hkd.resources import SplitName
from hkd.spec import TeacherSpec, height_width
from hkd_core.adaptation import recipe
from hkd_core.classification import Classification, Scored
from hkd_core.data.batches import ScoringBatches
from hkd_core.data.feed import Feed
from hkd_core.device import Device
from hkd_core.digest import digest
from hkd_core.host import Host
from hkd_core.models.sources import Built, Source, build, known_rows
from hkd_core.training.course import Course
from hkd_core.training.descent import Descent
from hkd_core.training.lesson import Lesson
from hkd_core.weights.architecture import published_config, published_size
from hkd_core.weights.file import load_weights, read_info

# Raise this with any change to how teachers are adapted or scored: it retires the stored ones.
RECIPE = 2
# Adaptation has its own seed and settings, so that jobs with other students can share it.
SEED, LABEL_SMOOTHING, WEIGHT_DECAY = 0, 0.1, 0.05
# Training images to try when `val` is too small to tell a useless teacher from an unlucky one.
SECOND_OPINION = 200
# A module counts as trained from this share of the way between guessing and a perfect score.
TRAINED_SHARE = 0.7

Adaptation = Literal["linear", "finetune", "none"]


class Teacher:
    def __init__(
        self,
        spec: TeacherSpec,
        source: Source,
        feed: Feed,
        task: Classification,
        device: Device,
        host: Host,
    ) -> None:
        self.spec, self.source, self.feed, self.device, self.host = spec, source, feed, device, host
        self.task = replace(task, label_smoothing=LABEL_SMOOTHING)
        rows = known_rows(source, task.classes)
        if spec.adapt == "none" and rows is None:
            raise InvalidInput(
                "class_mismatch",
                f"teacher.adapt: none keeps the head of {spec.name}, which lacks classes of the "
                "dataset. Leave it at auto to fit the teacher to them.",
            )
        by_default: Adaptation = "none" if rows else "finetune"
        self.adaptation: Adaptation = by_default if spec.adapt == "auto" else spec.adapt
        torch.manual_seed(SEED)
        self.built = self._build(rows if self.adaptation == "none" else None)
        self.network = self.built.network
        if (
            spec.adapt == "auto"
            and rows
            and isinstance(source, nn.Module)
            and not self._is_trained()
        ):
            self.adaptation, self.built = "finetune", self._build(None)
            self.network = self.built.network
        self.key, self.halvings = self._key(), 0
        self.reused = self._reuse()

    def shorten(self, halvings: int) -> None:
        """Make do with a course halved so many times."""
        self.halvings = halvings
        self.reused = self._reuse()
        self.host.log(f"To fit the time, the teacher has 1/{2**self.halvings} of its usual steps.")

    def course(self) -> Course | None:
        """The training that it still needs."""
        if self.reused or self.adaptation == "none":
            return None
        assert self.spec.epochs
        size = self.network.image_size
        batch_size = default_batch_size(self.feed.dataset.summary.splits["train"])
        batches = self.feed.training([size], batch_size, SEED)
        frozen, lr, head_lr = recipe(self.network, self.adaptation, len(self.task.classes))
        return Course(
            phase="teacher",
            lesson=Lesson(self.network, self.task, None, self.device, frozen),
            batches=batches,
            validation=self.feed.scoring("val", size),
            steps=self.spec.epochs * batches.steps_per_epoch,
            steps_per_epoch=batches.steps_per_epoch,
            descent=Descent(lr, WEIGHT_DECAY, head_scale=head_lr / lr),
            seed=SEED,
        )

    def keep(self) -> None:
        """Store the adapted weights for later jobs."""
        file = self.host.scratch / "teacher.safetensors"
        self.built.save(file, self.feed.preprocess.fit)
        self._save(".safetensors", file)
        # Of two jobs that adapted it at once, the first one's weights are kept, and serve both.
        self._restore()

    def is_adapted(self, halvings: int) -> bool:
        return self._load(".safetensors", halvings) is not None

    def is_scored(self, split: SplitName, halvings: int) -> bool:
        return self._load(f"-{split}.npy", halvings) is not None

    def examine(self, split: SplitName) -> Scored:
        """Stops the job if `val` shows that the teacher knows nothing.

        Its predictions are stored for later jobs, and its score follows from them.
        """
        if file := self._load(f"-{split}.npy", self.halvings):
            labels = self.feed.dataset.split(split).labels
            return self.task.scored(np.load(file), labels, self.network)
        self.device.place(self.network)
        scored = self._validate()
        if split != "val":
            batches = self.feed.scoring(split, self.network.image_size)
            scored = self.task.examine(self.network, batches, self.device)
        file = self.host.scratch / "teacher.npy"
        np.save(file, scored.predictions)
        self._save(f"-{split}.npy", file)
        return scored

    def describe(self) -> dict[str, Any]:
        return {
            "adaptation": self.adaptation,
            "share_of_steps": 1 / 2**self.halvings,
            "reused": self.reused,
            "image_size": self.network.image_size,
        }

    def _build(self, rows: list[int] | None) -> Built:
        assert self.spec.image_size
        source, classes, size = self.source, self.task.classes, height_width(self.spec.image_size)
        stored = self.host.load_pretrained
        try:
            return build(source, classes, size, role="teacher", rows=rows, stored=stored)
        except InvalidInput as error:
            # The catalogue knows most rules on sizes, not all: the student's size was a default.
            students = size == self.feed.preprocess.image_size
            if (
                error.code != "impossible_image_size"
                or isinstance(source, nn.Module)
                or not students
            ):
                raise
        if isinstance(source, Path):
            info = read_info(source)
            size = height_width(info.image_size or published_size(info.architecture))
        else:
            size = published_size(source)
        self.host.log(f"The teacher cannot take the student's size: it sees {size[0]}×{size[1]}.")
        return build(source, classes, size, role="teacher", rows=rows, stored=stored)

    def _training_sample(self) -> ScoringBatches:
        per_class = max(SECOND_OPINION // len(self.task.classes), 2)
        return self.feed.scoring("train", self.network.image_size, per_class)

    def _is_trained(self) -> bool:
        """A module's head has no names, and timm gives a random one to whoever asks for a size."""
        network = self.device.place(self.network)
        score = self.task.score(network, self._training_sample(), self.device)
        chance = 1 / len(self.task.classes)
        return score.balanced_accuracy >= chance + TRAINED_SHARE * (1 - chance)

    def _validate(self) -> Scored:
        size = self.network.image_size
        batches = self.feed.scoring("val", size)
        scored = self.task.examine(self.network, batches, self.device)
        score = evidence = scored.score
        # A caller who hands in a module answers for it.
        if isinstance(self.source, nn.Module) or not self.task.near_chance(score, batches.labels):
            return scored
        if not self.task.near_chance(score, batches.labels, surely=True):
            # An adapted teacher can pass this by rote; the result then warns of its low score.
            batches = self._training_sample()
            evidence = self.task.score(self.network, batches, self.device)
            if not self.task.near_chance(evidence, batches.labels):
                return scored
        cause = (
            "Its class names are probably not in the order of its outputs, or its mean, std or "
            "image size is not what it was trained with. Correct them, or set teacher.adapt to "
            "finetune."
            if self.adaptation == "none"
            else "The labels probably do not belong to their images, or the image size or the "
            "crops hide what tells the classes apart. Check the labels, or raise "
            "teacher.image_size, training.augment.crop_scale or teacher.epochs."
        )
        raise InvalidInput(
            "teacher_near_chance",
            f"teacher: {self.spec.name} does no better than guessing (balanced accuracy "
            f"{evidence.balanced_accuracy:.1%}), so it has nothing to teach. {cause}",
        )

    def _key(self) -> str | None:
        """A hash of all that determines the adapted weights and their scores."""
        if isinstance(self.source, nn.Module):
            return None
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                origin = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            config = published_config(self.source)
            origin = f"{config.architecture}.{config.tag} from timm {timm.__version__}"
        height, width = self.feed.preprocess.image_size
        settings = self.feed.settings
        facts = [RECIPE, self.feed.dataset.summary.digest, origin, self.adaptation]
        facts += [self.network.image_size, width / height, settings.fit]
        if self.adaptation != "none":
            facts += [self.spec.epochs, settings.metric, settings.augment.model_dump()]
        return f"teacher-{digest(facts)}"

    def _reuse(self) -> bool:
        if self.adaptation == "none" or not self._restore():
            return False
        self.host.log(f"Reusing {self.spec.name} as an earlier job adapted it to this dataset.")
        return True

    def _restore(self) -> bool:
        if file := self._load(".safetensors", self.halvings):
            self.network.model.load_state_dict(load_weights(file)[0])
        return file is not None

    def _load(self, suffix: str, halvings: int) -> Path | None:
        return self.host.load_shared(f"{self.key}-{halvings}{suffix}") if self.key else None

    def _save(self, suffix: str, file: Path) -> None:
        if self.key:
            self.host.save_shared(f"{self.key}-{self.halvings}{suffix}", file)
