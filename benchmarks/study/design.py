"""What the study compares. Every method of a case has the same epochs and as many trials."""

from dataclasses import dataclass, field
from typing import Any

SEEDS = (0, 1)
# A trial has this share of the case's epochs.
TRIAL_SHARE = 0.5


@dataclass(frozen=True)
class Case:
    title: str
    data: str
    """The archive's name."""
    teacher: dict[str, Any]
    student: dict[str, Any]
    training: dict[str, Any]
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Further methods, by their labels. They run untuned, on the first seed."""


# Each trial is the fields of a spec. The first is the method as it ships.
TRIALS: dict[str, list[dict[str, Any]]] = {
    "none": [{}, {"training": {"label_smoothing": 0.3}}, {"training": {"weight_decay": 0.5}}],
    "kd": [{}, {"method": {"temperature": 3}}, {"method": {"temperature": 3, "weight": 4}}],
    "rsd": [{}, {"method": {"weight": 0.02}}, {"method": {"weight": 0.004}}],
    "sfkd": [{}, {"method": {"direct_weight": 10}}, {"method": {"kd_weight": 4}}],
    "pat": [
        {},
        {"method": {"temperature": 3}},
        {"method": {"temperature": 3, "feature_weight": 4}},
    ],
}

EXTRAS: dict[str, dict[str, Any]] = {
    **{n: {"name": n} for n in ("fitnet", "ofa", "dkd", "dist", "reviewkd", "fbt", "fcfd")},
    "pat, no feedback": {"name": "pat", "feedback": False},
    "pat, no AFP": {"name": "pat", "afp": False},
    "pat, no AFP or RAA": {"name": "pat", "afp": False, "raa": False},
    "sfkd, no LCR": {"name": "sfkd", "lcr": False},
    "sfkd, no GTR": {"name": "sfkd", "gtr": False},
    "sfkd, no direct term": {"name": "sfkd", "direct_weight": 0},
}

CASES = {
    "to-transformer": Case(
        "ConvNeXt-T → DeiT-T from scratch, CIFAR-100",
        "cifar100-12k.zip",
        {"name": "convnext_tiny.fb_in1k"},
        {"name": "deit_tiny_patch16_224", "pretrained": False},
        {"image_size": 64, "epochs": 8},
        EXTRAS,
    ),
    "to-cnn": Case(
        "ViT-S → ResNet18 from scratch, grocery",
        "grocery.zip",
        {"name": "vit_small_patch16_224.augreg_in21k_ft_in1k", "image_size": 96},
        {"name": "resnet18", "pretrained": False},
        {"image_size": 64, "epochs": 20},
    ),
    "pretrained": Case(
        "ConvNeXt-T → pretrained MobileNetV2, grocery",
        "grocery.zip",
        {"name": "convnext_tiny.fb_in1k"},
        {"name": "mobilenetv2_100.ra_in1k"},
        {"image_size": 128, "epochs": 8},
    ),
}
