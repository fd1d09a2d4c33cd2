"""What a prediction takes and gives, in the service and on a device."""

import os
from pathlib import Path
from typing import Literal

from hkd.errors import InvalidInput, TooLarge
from hkd.resources import Resource

OnnxFormat = Literal["onnx", "int8"]
ONNX_FILES: dict[OnnxFormat, str] = {"onnx": "student.onnx", "int8": "student.int8.onnx"}
"""Unless one is asked for, the first that exists is used."""
TOP = 5
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# One image gives more threads too little to do.
THREADS = min(4, _CORES or 1)
# The service's limits, which leave room for the photos of a 64-megapixel camera.
IMAGE_BYTES = 50_000_000
IMAGE_PIXELS = 70_000_000


class Prediction(Resource):
    label: str
    score: float
    """The softmax over all classes."""


class Predictions(Resource):
    predictions: list[Prediction]
    """Best first."""


def too_large(limit: int, unit: str) -> TooLarge:
    return TooLarge(
        "too_large", f"image: past the limit of {limit:,} {unit} in a prediction. Make it smaller."
    )


def check_size(size: int) -> None:
    if size > IMAGE_BYTES:
        raise too_large(IMAGE_BYTES, "bytes")


def read_image(image: str | Path | bytes) -> bytes:
    """The bytes to send to the service."""
    if isinstance(image, bytes):
        check_size(len(image))
        return image
    file = Path(image).expanduser()
    if not file.is_file():
        raise InvalidInput("no_such_file", f"{file}: there is no such file.")
    check_size(file.stat().st_size)
    return file.read_bytes()
