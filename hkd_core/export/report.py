"""`report.json`."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

VERSION = 1
LIBRARIES = ("torch", "timm", "onnx", "onnxscript", "onnxruntime", "pillow", "safetensors")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def write_report(file: Path, sections: dict[str, Any]) -> None:
    report = {"format": VERSION, **sections, "versions": library_versions()}
    file.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
