"""Checks a job against what is known of its models and data, and fills in its defaults."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from hkd import catalogue, classes, recipes
from hkd.errors import InvalidInput
from hkd.resources import DatasetSummary, WeightsInfo
from hkd.spec import JobSpec, StudentSpec, TeacherSpec, Training, height_width

# Frames are elongated from here on: 16:9 is still an ordinary photo.
ELONGATED = 2.0
# Classes are skewed once the largest has this many times the images of a rare one.
SKEWED = 5
SYNSET = re.compile(r"n\d{8}")
# Stands for the architecture of a module handed to `hkd_core.distill`, of which little is known.
READY_MODULE = "your module"

Size = int | tuple[int, int]


@dataclass(frozen=True)
class _Sizes:
    """The image sizes that a model takes."""

    architecture: catalogue.Architecture
    native: tuple[int, int]
    fixed: bool

    def check(self, size: Size, field: str) -> None:
        if height_width(size) == height_width(self.nearest(size)):
            return
        entry = self.architecture
        if self.fixed:
            rule = "only one size" + (" with these weights" if entry.resizable != "never" else "")
        elif min(height_width(size)) < entry.min_side:
            rule = f"no side under {entry.min_side} pixels"
        else:
            rule = f"sides that are multiples of its patch, {entry.patch} pixels"
        nearest = self.nearest(size)
        raise InvalidInput(
            "impossible_image_size",
            f"{field}: {entry.name} takes {rule}. "
            f"Use {nearest if isinstance(nearest, int) else list(nearest)}, or leave it out.",
        )

    def nearest(self, size: Size) -> Size:
        patch = self.architecture.patch
        least = math.ceil(self.architecture.min_side / patch)
        height, width = (
            self.native
            if self.fixed
            else (max(round(side / patch), least) * patch for side in height_width(size))
        )
        return height if height == width else (height, width)


def resolve(
    spec: JobSpec, dataset: DatasetSummary | None, weights: Mapping[str, WeightsInfo]
) -> JobSpec:
    """`spec` with its defaults, short of those that need `dataset` when it is not given.

    `weights` describes the names in the spec that are uploaded models or finished jobs.
    """
    spec = spec.model_copy(deep=True)
    training, paper = spec.training, spec.training.recipe == "paper"
    sizes = _resolve_student(spec.student, weights.get(spec.student.name), paper)
    if training.image_size is not None:
        sizes.check(training.image_size, "training.image_size")
    entry = sizes.architecture
    recipes.check(training, entry.batch_norm)
    if training.grow_from < 1 and (entry.patch > 1 or entry.resizable != "always"):
        raise InvalidInput(
            "invalid_spec",
            f"training.grow_from: {entry.name} is built for one size. Leave it out.",
        )
    if dataset is not None:
        # Weights that hkd trained go on seeing images as they did then.
        named = [model.name for model in (spec.student, spec.teacher) if model]
        fits = (weights[name].fit for name in named if name in weights)
        training.fit = training.fit or next(filter(None, fits), None)
        if paper:
            training.image_size = training.image_size or sizes.nearest(recipes.PAPER_SIDE)
            recipes.fill(training, recipes.paper_values(entry.batch_norm, dataset))
        _resolve_views(training, dataset, sizes)
        _resolve_schedule(spec, dataset, entry.batch_norm)
    if spec.teacher is not None:
        _resolve_teacher(spec.teacher, weights.get(spec.teacher.name), training, dataset)
    spec.export.formats = list(dict.fromkeys([*spec.export.formats, "safetensors"]))
    if spec.baseline and spec.method.name == "none":
        raise InvalidInput(
            "invalid_spec",
            "baseline: method none is the student alone already. Leave baseline out.",
        )
    return spec


def _sizes(name: str, info: WeightsInfo | None, pretrained: bool, field: str) -> _Sizes:
    name = info.architecture if info else name
    if info and name == READY_MODULE:
        entry = catalogue.Architecture(
            name=name,
            family="",
            parameters=0,
            batch_norm=True,
            image_size=224,
            weights={},
            resizable="never" if info.image_size else "always",
        )
    else:
        entry = catalogue.lookup(name, field)
    side = entry.image_size
    if pretrained and entry.weights:
        side = entry.weights[name.partition(".")[2] or next(iter(entry.weights))]
    fixed = entry.resizable == "never" or (entry.resizable == "from_scratch" and pretrained)
    return _Sizes(entry, height_width(info.image_size if info and info.image_size else side), fixed)


def _resolve_student(student: StudentSpec, info: WeightsInfo | None, paper: bool) -> _Sizes:
    has_weights = bool(info or catalogue.lookup(student.name, "student").weights)
    if student.pretrained and not has_weights:
        raise InvalidInput(
            "weights_unavailable",
            f"student.pretrained: timm publishes no weights for {student.name}. "
            "Set it to false to train from scratch, or choose another student.",
        )
    if student.pretrained is False and info and info.architecture != READY_MODULE:
        raise InvalidInput(
            "invalid_spec",
            f"student.pretrained: false would discard the weights of {student.name}. "
            f"Leave it out, or name {info.architecture} to train from scratch.",
        )
    if student.pretrained is None:
        student.pretrained = bool(info) if paper else has_weights
    return _sizes(student.name, info, student.pretrained, "student")


def _resolve_teacher(
    teacher: TeacherSpec,
    info: WeightsInfo | None,
    training: Training,
    dataset: DatasetSummary | None,
) -> None:
    sizes = _sizes(teacher.name, info, True, "teacher")
    if not info and not sizes.architecture.weights:
        raise InvalidInput(
            "weights_unavailable",
            f"teacher: timm publishes no weights for {teacher.name}, and a random teacher has "
            "nothing to teach. Choose another, or upload its weights with POST /models.",
        )
    if teacher.image_size is not None:
        sizes.check(teacher.image_size, "teacher.image_size")
    if dataset is None or training.image_size is None:
        return
    as_it_is = _keeps_head(teacher, info, dataset.classes)
    if teacher.image_size is None:
        # A user's teacher that is not adapted is only known to work at its own size.
        teacher.image_size = sizes.nearest(sizes.native if as_it_is else training.image_size)
    if teacher.epochs is None and not as_it_is:
        images = dataset.splits["train"]
        teacher.epochs = recipes.epochs_for(250, images, recipes.default_batch_size(images), 2, 20)


def _keeps_head(teacher: TeacherSpec, info: WeightsInfo | None, wanted: list[str]) -> bool:
    """Whether a user's teacher is left alone. Refuses a teacher that should be, but cannot."""
    if teacher.adapt in ("linear", "finetune"):
        return False
    if info is None:
        if teacher.adapt == "none" and not all(SYNSET.fullmatch(name) for name in wanted):
            raise InvalidInput(
                "class_mismatch",
                f"teacher.adapt: none keeps the ImageNet head of {teacher.name}, but the dataset's "
                "classes are not ImageNet synset ids such as n01440764. Leave it at auto.",
            )
        return False
    if info.architecture == READY_MODULE:
        return False
    if classes.head_rows(info.classes, wanted) is not None:
        return True
    # Some classes in common point to a slip in the names; none, to a teacher from another task.
    if teacher.adapt == "none" or classes.share_a_class(info.classes, wanted):
        raise classes.mismatch(info.classes, wanted)
    return False


def _resolve_views(training: Training, dataset: DatasetSummary, sizes: _Sizes) -> None:
    if training.fit is None:
        training.fit = "stretch" if dataset.median_elongation >= ELONGATED else "crop"
    if training.augment.crop_scale is None:
        training.augment.crop_scale = 0.25 if training.fit == "crop" else 0.9
    if training.image_size is None:
        height, width = dataset.median_size
        # Enlarging small images helps, since models shrink their input 32 times; beyond about
        # four times it only costs.
        side = min(math.sqrt(math.prod(sizes.native)), max(4 * math.sqrt(height * width), 64))
        elongation = max(width / height, height / width)
        if training.fit != "crop" and elongation >= ELONGATED:
            stretch = math.sqrt(min(max(width / height, 1 / 16), 16))
            size = _round_side(side / stretch), _round_side(side * stretch)
        elif side < math.sqrt(math.prod(sizes.native)):
            size = _round_side(side), _round_side(side)
        else:
            size = sizes.native
        training.image_size = sizes.nearest(size)


def _round_side(side: float) -> int:
    return min(max(round(side / 32), 1) * 32, 2048)


def _resolve_schedule(spec: JobSpec, dataset: DatasetSummary, batch_norm: bool) -> None:
    training = spec.training
    labelled, unlabelled = dataset.splits["train"], dataset.splits.get("unlabelled", 0)
    if training.metric is None:
        counts = sorted(count for count in dataset.class_counts if count)
        rare = counts[len(counts) // 10]
        training.metric = "balanced_accuracy" if counts[-1] >= SKEWED * rare else "top1"
    taught = spec.method.name != "none"
    if training.unlabelled_ratio is None:
        share = min(unlabelled / (labelled + unlabelled), 0.5)
        training.unlabelled_ratio = round(share, 2) if taught else 0.0
    elif training.unlabelled_ratio and not (unlabelled and taught):
        cause = "the dataset has no unlabelled images" if taught else "method none has no teacher"
        raise InvalidInput("invalid_spec", f"training.unlabelled_ratio: {cause}. Leave it out.")
    recipes.fill_auto(spec, dataset, batch_norm)
