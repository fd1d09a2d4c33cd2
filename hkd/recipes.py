"""What `training.recipe` fills in: `auto`'s own settings, or the published protocol."""

import math
from collections.abc import Iterator
from typing import Any

from hkd.errors import InvalidInput
from hkd.resources import DatasetSummary
from hkd.section import Section
from hkd.spec import JobSpec, Training, height_width

Values = dict[str, Any]
"""Fields of `training`, by their dotted names."""

# Given the time, a job may take this many times its usual epochs.
MORE_WITH_TIME = 10
# From here on the papers' ImageNet protocol applies, and below it that for CIFAR-100.
IMAGENET_SCALE = 250_000
PAPER_SIDE = 224

_AUTO: Values = {
    "schedule": "cosine",
    "final_lr": 0.0,
    "warmup": 0.1,
    "weight_decay": 0.05,
    "clip": 5.0,
    "ema": 0.0,
    "augment.randaugment": 0,
    "augment.mixup": 0.0,
    "augment.cutmix": 0.0,
    "augment.erase": 0.0,
}
_PAPER: Values = _AUTO | {
    "epochs": 300,
    "batch_size": 128,
    "label_smoothing": 0.1,
    "ema": 0.9998,
    "fit": "crop",
    "augment.flip": True,
    "augment.colour": 0.0,
    "metric": "top1",
    "unlabelled_ratio": 0.0,
    "max_minutes": None,
    "views": None,
    "grow_from": 1,
}
_PAPER_CNN: Values = _PAPER | {
    "optimizer": "sgd",
    "lr": 0.05,
    "final_lr": 1e-3,
    "warmup": 3 / 300,
    "weight_decay": 2e-3,
    "clip": 0.0,
}
_PAPER_OTHER: Values = _PAPER | {
    "optimizer": "adamw",
    "lr": 5e-4,
    "final_lr": 1e-5,
    "warmup": 20 / 300,
    "augment.randaugment": 9,
    "augment.mixup": 0.8,
    "augment.cutmix": 1.0,
    "augment.erase": 0.25,
}
# The batches are those of four GPUs together.
_IMAGENET_CNN: Values = _PAPER_CNN | {
    "epochs": 100,
    "batch_size": 256,
    "schedule": "step",
    "lr": 0.1,
    "final_lr": 0.0,
    "warmup": 3 / 100,
    "weight_decay": 1e-4,
}
_IMAGENET_OTHER: Values = _PAPER_OTHER | {"batch_size": 512, "final_lr": 1e-6}


def paper_values(batch_norm: bool, dataset: DatasetSummary) -> Values:
    """A student with `batch_norm` gets the protocol for CNNs."""
    if dataset.splits["train"] >= IMAGENET_SCALE:
        return _IMAGENET_CNN if batch_norm else _IMAGENET_OTHER
    return _PAPER_CNN if batch_norm else _PAPER_OTHER


def check(training: Training, batch_norm: bool) -> None:
    """Refuses settings that the recipe cannot go with."""
    paper = training.recipe == "paper"
    if paper and training.patience:
        raise InvalidInput(
            "invalid_spec",
            "training.patience: recipe paper scores every epoch on the final split, which must "
            "decide nothing. Leave it out.",
        )
    suited = ["sgd"] if paper and batch_norm else ["adamw", "muon"]
    if training.optimizer not in (None, *suited) and None in (training.lr, training.weight_decay):
        raise InvalidInput(
            "invalid_spec",
            f"training.optimizer: recipe {training.recipe} has rates for {suited[0]} with this "
            f"student, which do not suit {training.optimizer}. Set training.lr and "
            "training.weight_decay too.",
        )


def fill(training: Training, values: Values) -> None:
    """Sets the fields that the user left out."""
    for name, value in values.items():
        section, field = _locate(training, name)
        if getattr(section, field) is None:
            setattr(section, field, value)


def fill_auto(spec: JobSpec, dataset: DatasetSummary, batch_norm: bool) -> None:
    training, pretrained = spec.training, bool(spec.student.pretrained)
    labelled, unlabelled = dataset.splits["train"], dataset.splits.get("unlabelled", 0)
    images = labelled + (unlabelled if training.unlabelled_ratio else 0)
    batch_size = default_batch_size(labelled)
    fill(training, _AUTO | {"optimizer": "adamw" if pretrained else "muon"})
    if pretrained:
        # Networks without batch norm (transformers, ConvNeXt) lose their features at the rate
        # that suits the others.
        lr = 1.5e-3 if batch_norm else 2e-4
    elif training.optimizer == "muon":
        lr = 4e-3 if batch_norm else 3e-3
        # Its step costs the same for any batch, and as much as dozens of small images.
        batch_size = max(batch_size, 64) if labelled >= 1000 else batch_size
    else:
        lr = 1e-3
    fill(training, {"lr": lr, "batch_size": min(batch_size, max(images, 2))})
    fill(training, {"epochs": _epochs(training, pretrained, labelled, unlabelled)})


def default_batch_size(images: int) -> int:
    return 32 if images < 20_000 else 128


def epochs_for(steps: int, images: int, batch_size: int, least: int, most: int) -> int:
    return min(max(round(steps * batch_size / images), least), most)


def departures(spec: JobSpec, batch_norm: bool, dataset: DatasetSummary) -> Iterator[str]:
    """Where the resolved `spec` has other settings than the papers."""
    settings = [
        (f"training.{name}", getattr(*_locate(spec.training, name)), value)
        for name, value in paper_values(batch_norm, dataset).items()
    ]
    method = type(spec.method)().model_dump() | spec.method.published
    settings += [(f"method.{name}", getattr(spec.method, name), method[name]) for name in method]
    for name, section in (("training", spec.training), ("teacher", spec.teacher)):
        if section and section.image_size:
            size = list(height_width(section.image_size))
            settings.append((f"{name}.image_size", size, [PAPER_SIDE] * 2))
    settings.append(("student.pretrained", spec.student.pretrained, False))
    for name, ours, theirs in settings:
        if ours != theirs:
            yield f"{name} is {_shown(ours)}, where the protocol has {_shown(theirs)}."


def _epochs(training: Training, pretrained: bool, labelled: int, unlabelled: int) -> int:
    assert training.batch_size
    steps, least, most = (660, 8, 20) if pretrained else (4000, 30, 100)
    epochs = epochs_for(steps, labelled, training.batch_size, least, most)
    # So few images that those epochs are over before the student has moved.
    epochs = max(epochs, epochs_for(300, labelled, training.batch_size, 1, 60))
    if ratio := training.unlabelled_ratio:
        one_pass = math.ceil(unlabelled * (1 - ratio) / (labelled * ratio))
        epochs = max(epochs, min(one_pass, 300))
    return epochs * MORE_WITH_TIME if training.max_minutes else epochs


def _locate(training: Training, name: str) -> tuple[Section, str]:
    section, _, field = name.rpartition(".")
    return getattr(training, section) if section else training, field


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower()
