"""What the study compares. Every method of a case has the same epochs and as many trials."""

from dataclasses import dataclass, field
from typing import Any

SEEDS = (0, 1)


@dataclass(frozen=True)
class Case:
    title: str
    data: str
    """The archive's name."""
    teacher: dict[str, Any]
    student: dict[str, Any]
    training: dict[str, Any]
    trial_data: str
    trial_training: dict[str, Any]
    """Trials are shorter, and see no image of a `test` split."""
    best: dict[str, int]
    """Each method's best trial, as `--trials` prints it."""
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Further methods, by their labels. They run untuned, on the first seed."""


def _methods(names: str, *rows: tuple[float, ...]) -> list[dict[str, Any]]:
    return [{"method": dict(zip(names.split(), row, strict=True))} for row in rows]


# Each trial is the fields of a spec.
TRIALS: dict[str, list[dict[str, Any]]] = {
    "none": [{}, {"training": {"label_smoothing": 0.3}}, {"training": {"weight_decay": 0.3}}],
    "kd": _methods("temperature weight", (1, 1), (3, 1), (3, 4)),
    "rsd": _methods("weight", (0.006,), (0.02,), (0.06,)),
    "sfkd": _methods(
        "direct_weight pooled_weight kd_weight", (10, 5, 1), (40, 20, 1), (120, 60, 4)
    ),
    "pat": _methods(
        "feature_weight regulariser_weight kd_weight", (10, 10, 1), (40, 40, 1), (40, 200, 4)
    ),
}

EXTRAS: dict[str, dict[str, Any]] = {
    **{n: {"name": n} for n in ("fitnet", "ofa", "dkd", "dist", "reviewkd", "fbt", "fcfd")},
    "pat, no feedback": {"name": "pat", "feedback": False},
    "pat, no AFP": {"name": "pat", "afp": False},
    "pat, no AFP or RAA": {"name": "pat", "afp": False, "raa": False},
    "sfkd, no LCR": {"name": "sfkd", "lcr": False},
    "sfkd, no GTR": {"name": "sfkd", "gtr": False},
    "sfkd, no direct terms": {"name": "sfkd", "direct_weight": 0, "pooled_weight": 0},
}

CASES = {
    "to-transformer": Case(
        "ConvNeXt-T → DeiT-T from scratch, grocery",
        "grocery.zip",
        {"name": "convnext_tiny.fb_in1k"},
        {"name": "deit_tiny_patch16_224", "pretrained": False},
        {"image_size": 64, "epochs": 12},
        "grocery.zip",
        {"image_size": 64, "epochs": 8},
        {"none": 1, "kd": 0, "rsd": 0, "sfkd": 1, "pat": 1},
        EXTRAS,
    ),
    "to-cnn": Case(
        "ViT-S → ResNet10 from scratch, CIFAR-100",
        "cifar100-12k.zip",
        {"name": "vit_small_patch16_224.augreg_in21k_ft_in1k"},
        {"name": "resnet10t", "pretrained": False},
        {"image_size": 64, "epochs": 4},
        "cifar100-12k.zip",
        {"image_size": 64, "epochs": 2},
        {},
    ),
    # Pretrained models score 98% on images held out of grocery's train, so it cannot rank trials.
    "pretrained": Case(
        "ConvNeXt-T → pretrained MobileNetV2, grocery",
        "grocery.zip",
        {"name": "convnext_tiny.fb_in1k"},
        {"name": "mobilenetv2_100.ra_in1k"},
        {"image_size": 96, "epochs": 8},
        "cifar100-12k.zip",
        {"image_size": 64, "epochs": 2},
        {"none": 0, "kd": 2, "rsd": 2, "sfkd": 1, "pat": 1},
    ),
}
