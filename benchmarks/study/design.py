"""What the study compares. Every method of a case has the same epochs and as many trials."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hkd.method_specs import METHODS

SEEDS = (0, 1)
Stage = Literal["trial", "final"]


@dataclass(frozen=True)
class Case:
    title: str
    data: str
    """The archive's name."""
    teacher: str
    student: dict[str, Any]
    training: dict[str, Any]
    trial_data: str
    trial_training: dict[str, Any]
    """Trials are shorter, and see no image of a `test` split."""
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The fields of further runs, by their labels. They run untuned, on the first seed."""


def spec_of(case: Case, stage: Stage, method: str, fields: dict[str, Any], seed: int) -> dict:
    """With all of the method's options, so that a new default asks for a new run."""
    training = case.trial_training if stage == "trial" else case.training
    return {
        "teacher": None if method == "none" else case.teacher,
        "student": case.student,
        "method": METHODS[method](**fields.get("method", {})).model_dump(),
        "training": training | fields.get("training", {}) | {"seed": seed},
    }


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

FURTHER_METHODS: dict[str, dict[str, Any]] = {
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
        "convnext_tiny.fb_in1k",
        {"name": "deit_tiny_patch16_224", "pretrained": False},
        {"image_size": 128, "epochs": 30},
        "grocery.zip",
        {"image_size": 128, "epochs": 10},
        {label: {"method": method} for label, method in FURTHER_METHODS.items()},
    ),
    "to-cnn": Case(
        "ViT-S → ResNet10 from scratch, CIFAR-100",
        "cifar100-12k.zip",
        "vit_small_patch16_224.augreg_in21k_ft_in1k",
        {"name": "resnet10t", "pretrained": False},
        {"image_size": 128, "epochs": 12},
        "cifar100-12k.zip",
        {"image_size": 128, "epochs": 3},
    ),
    # Pretrained models score 98% on images held out of grocery's train, so it cannot rank trials.
    "pretrained": Case(
        "ConvNeXt-T → pretrained MobileNetV2, grocery",
        "grocery.zip",
        "convnext_tiny.fb_in1k",
        {"name": "mobilenetv2_100.ra_in1k"},
        {"image_size": 128, "epochs": 8},
        "cifar100-12k.zip",
        {"image_size": 128, "epochs": 2},
        {"sfkd, 18 epochs": {"method": {"name": "sfkd"}, "training": {"epochs": 18}}},
    ),
}
