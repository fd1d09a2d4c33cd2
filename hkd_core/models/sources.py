"""Turns what a job names, or what a caller hands in, into a network for the dataset's classes."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from hkd.classes import head_rows
from hkd.errors import InvalidInput
from hkd.resources import WeightsInfo
from hkd_core.models.create import create, restore
from hkd_core.models.network import Network
from hkd_core.weights.architecture import published_config
from hkd_core.weights.file import read_info, save_weights

Source = str | Path | nn.Module
"""A timm name, a weights file or a ready module."""


@dataclass(frozen=True)
class Built:
    network: Network
    info: WeightsInfo
    """Describes the network in a weights file."""
    is_timm: bool
    """False for a ready module, which cannot be built again from its name."""

    def save(self, file: Path) -> None:
        save_weights(file, self.network.model.state_dict(), self.info)


def known_rows(source: Source, classes: Sequence[str]) -> list[int] | None:
    """The rows of its head for `classes`, if it has them all. A module's head has no names."""
    if isinstance(source, nn.Module):
        return list(range(len(classes))) if _fits(source, classes) else None
    if isinstance(source, Path):
        return head_rows(read_info(source).classes, classes)
    subset = infer_imagenet_subset(published_config(source).to_dict())
    return head_rows(ImageNetInfo(subset).label_names(), classes) if subset else None


def build(
    source: Source,
    classes: Sequence[str],
    size: tuple[int, int],
    *,
    role: str,
    rows: list[int] | None,
    pretrained: bool = True,
) -> Built:
    """With `rows` the model keeps its head and answers from those rows; without, gets a new one."""
    model: Any
    if isinstance(source, nn.Module):
        model = copy.deepcopy(source).cpu()
        name = getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__)
        info = WeightsInfo(architecture=name, classes=[])
    elif isinstance(source, Path):
        model, info = restore(source, size)
    else:
        count = None if rows else len(classes)
        model = create(source, classes=count, image_size=size, pretrained=pretrained)
        info = WeightsInfo(architecture=source, classes=[])
    if rows is None:
        if not isinstance(source, str) and hasattr(model, "reset_classifier"):
            model.reset_classifier(len(classes))
        for layer in head_layers(model, len(classes)):
            # timm scales some heads by their few outputs, which makes the first logits wild.
            nn.init.trunc_normal_(layer.weight, std=0.01)
    whole = rows == list(range(getattr(model, "num_classes", len(classes))))
    network = Network(model, size, None if whole else rows).eval()
    _check(network, len(classes), role)
    described = {"classes": list(classes), "image_size": size, **network.normalisation}
    return Built(network, info.model_copy(update=described), not isinstance(source, nn.Module))


def build_student(
    source: Source, classes: Sequence[str], size: tuple[int, int], pretrained: bool
) -> Built:
    """It keeps its head only if that has just these classes in this order, as its files must."""
    if isinstance(source, nn.Module):
        keeps_head = _fits(source, classes)
    else:
        keeps_head = isinstance(source, Path) and read_info(source).classes == list(classes)
    rows = list(range(len(classes))) if keeps_head else None
    return build(source, classes, size, role="student", rows=rows, pretrained=pretrained)


def head_layers(model: Any, classes: int) -> list[nn.Linear | nn.Conv2d]:
    """The layers that give the logits: two in a model with a distillation head."""
    heads = model.get_classifier() if hasattr(model, "get_classifier") else model
    found = []
    for head in heads if isinstance(heads, tuple) else [heads]:
        layers = [m for m in head.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        found += [layer for layer in layers[-1:] if len(layer.weight) == classes]
    return found


def _fits(module: nn.Module, classes: Sequence[str]) -> bool:
    """A module that does not say is taken at its word here, and checked when it is built."""
    return bool(getattr(module, "num_classes", len(classes)) == len(classes))


def _check(network: Network, classes: int, role: str) -> None:
    field = "training.image_size" if role == "student" else "teacher.image_size"
    height, width = network.image_size
    try:
        with torch.no_grad():
            logits = network(network.example(2))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InvalidInput(
            "impossible_image_size",
            f"{field}: {network.name} cannot take {height}×{width} images ({error}). "
            "Leave it out, or use a size closer to the model's own.",
        ) from error
    if getattr(logits, "shape", None) != (2, classes):
        raise InvalidInput(
            "not_a_classifier",
            f"{role}: {network.name} does not give one logit for each of the dataset's {classes} "
            "classes. Choose a model with a classifier head of that size.",
        )
