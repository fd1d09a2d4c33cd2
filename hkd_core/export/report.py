"""`report.json`."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from hkd.resources import Result, SplitName
from hkd.spec import JobSpec
from hkd_core.evaluation.details import Details
from hkd_core.export.origins import Origin

VERSION = 1
LIBRARIES = ("torch", "timm", "onnx", "onnxscript", "onnxruntime", "pillow", "safetensors")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


class Quantisation(BaseModel):
    calibration_images: int
    layers: int
    """Convolutions, and products with fixed weights."""
    integer_layers: int
    """The others compute in float."""
    float_weights: list[str]
    noise: float
    """The logits' error over their spread, on images of `val`."""


class FileFacts(BaseModel):
    bytes: int
    cpu_latency_ms: float
    largest_logit_difference: dict[str, float]
    folded: bool = False
    opset: int | None = None
    quantisation: Quantisation | None = None


class DatasetFacts(BaseModel):
    digest: str
    splits: dict[SplitName, int]
    held_out: list[str] | None
    """These names let a user check a score on a split that only hkd knows."""


class Report(BaseModel):
    format: int = VERSION
    result: Result
    scored_file: str
    files: dict[str, FileFacts]
    teacher: dict[str, Any] | None
    starting_weights: dict[str, Origin]
    """By role."""
    student: Details
    attention: dict[str, Any] | None = None
    dataset: DatasetFacts
    spec: JobSpec
    device: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=library_versions)

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(self.model_dump(mode="json"), indent=2, allow_nan=False) + "\n")
