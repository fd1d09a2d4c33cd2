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
from hkd.spec import Fit
from hkd_core.models.create import create, restore
from hkd_core.models.network import Network
from hkd_core.weights.architecture import differing_keys, published_config, skeleton
from hkd_core.weights.file import read_info, save_weights
from hkd_core.weights.published import Stored

Source = str | Path | nn.Module
"""A timm name, a weights file or a ready module."""


@dataclass(frozen=True)
class Built:
    network: Network
    info: WeightsInfo
    """Describes the network in a weights file."""
    is_timm: bool
    """False for a ready module, which cannot be built again from its name."""

    def save(self, file: Path, fit: Fit) -> None:
        info = self.info.model_copy(update={"fit": fit})
        save_weights(file, self.network.model.state_dict(), info)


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
    stored: Stored | None = None,
) -> Built:
    """With `rows` the model keeps those rows of its head; without, it gets a new head."""
    try:
        model, info = _load(source, None if rows else len(classes), size, pretrained, stored)
    except InvalidInput as error:
        field = _size_field(role) if error.code == "impossible_image_size" else role
        message = error.message.removeprefix("image_size: ")
        raise InvalidInput(error.code, f"{field}: {message}") from error
    if rows is None:
        if not isinstance(source, str) and hasattr(model, "reset_classifier"):
            model.reset_classifier(len(classes))
        for layer in head_layers(model, len(classes)):
            # timm scales some heads by their few outputs, which makes the first logits wild.
            nn.init.trunc_normal_(layer.weight, std=0.01)
    elif not isinstance(source, nn.Module):
        _keep_rows(model, info.architecture, size, rows)
    network = Network(model, size).eval()
    _check(network, len(classes), role)
    described = {"classes": list(classes), "image_size": size, **network.normalisation}
    return Built(network, info.model_copy(update=described), not isinstance(source, nn.Module))


def build_student(
    source: Source,
    classes: Sequence[str],
    size: tuple[int, int],
    pretrained: bool,
    stored: Stored | None = None,
) -> Built:
    """A user's own start keeps its head if that has every class of the dataset."""
    rows = None if isinstance(source, str) else known_rows(source, classes)
    return build(
        source, classes, size, role="student", rows=rows, pretrained=pretrained, stored=stored
    )


def head_parameters(model: Any, classes: int) -> set[nn.Parameter]:
    return set(nn.ModuleList(head_layers(model, classes)).parameters())


def head_layers(model: Any, classes: int) -> list[nn.Linear | nn.Conv2d]:
    """The layers that give the logits: two in a model with a distillation head."""
    heads = model.get_classifier() if hasattr(model, "get_classifier") else model
    found = []
    for head in heads if isinstance(heads, tuple) else [heads]:
        layers = [m for m in head.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        found += [layer for layer in layers[-1:] if len(layer.weight) == classes]
    return found


def _load(
    source: Source,
    classes: int | None,
    size: tuple[int, int],
    pretrained: bool,
    stored: Stored | None,
) -> tuple[Any, WeightsInfo]:
    if isinstance(source, Path):
        return restore(source, size)
    if isinstance(source, str):
        model = create(
            source, classes=classes, image_size=size, pretrained=pretrained, stored=stored
        )
        return model, WeightsInfo(architecture=source, classes=[])
    name = getattr(source, "pretrained_cfg", {}).get("architecture", type(source).__name__)
    return copy.deepcopy(source).cpu(), WeightsInfo(architecture=name, classes=[])


def _size_field(role: str) -> str:
    return "training.image_size" if role == "student" else "teacher.image_size"


def _keep_rows(model: Any, name: str, size: tuple[int, int], rows: list[int]) -> None:
    """Whatever changes shape with the number of classes is the head."""
    tensors = model.state_dict(keep_vars=True)
    for key in differing_keys(tensors, skeleton(name, model.num_classes + 1, size).state_dict()):
        tensors[key].data = tensors[key].data[rows]
    model.num_classes = len(rows)


def _fits(module: nn.Module, classes: Sequence[str]) -> bool:
    """A module that does not say is taken at its word here, and checked when it is built."""
    return bool(getattr(module, "num_classes", len(classes)) == len(classes))


def _check(network: Network, classes: int, role: str) -> None:
    height, width = network.image_size
    try:
        with torch.no_grad():
            logits = network(network.example(2))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InvalidInput(
            "impossible_image_size",
            f"{_size_field(role)}: {network.name} cannot take {height}×{width} images "
            f"({error}). Leave it out, or use a size closer to the model's own.",
        ) from error
    if getattr(logits, "shape", None) != (2, classes):
        raise InvalidInput(
            "not_a_classifier",
            f"{role}: {network.name} does not give one logit for each of the dataset's {classes} "
            "classes. Choose a model with a classifier head of that size.",
        )
