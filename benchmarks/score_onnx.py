"""Scores a downloaded student with Pillow, onnxruntime and preprocess.json, and nothing of hkd.

    python benchmarks/score_onnx.py STUDENT_FOLDER photos.zip

An image's class is its folder's name. The images are those that the job was scored on.
"""

import json
import sys
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def to_input(image: Image.Image, preprocess: dict) -> np.ndarray:
    height, width = preprocess["image_size"]
    resampling = Image.Resampling[preprocess["interpolation"].upper()]
    if side := preprocess.get("jpeg_draft"):
        image.draft(None, (side, side))
    image = ImageOps.exif_transpose(image).convert("RGB")
    if preprocess["fit"] == "stretch":
        image = image.resize((width, height), resampling)
    elif preprocess["fit"] == "pad":
        image = ImageOps.pad(image, (width, height), resampling)
    else:
        short = preprocess["resize"] / min(image.size)
        scale = max(short, width / image.width, height / image.height)
        image = image.resize((round(image.width * scale), round(image.height * scale)), resampling)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255


def top1(student: Path, archive: Path) -> float:
    preprocess = json.loads((student / "preprocess.json").read_bytes())
    report = json.loads((student / "report.json").read_bytes())
    session = onnxruntime.InferenceSession(student / "student.onnx")
    hits = []
    with zipfile.ZipFile(archive) as files:
        split = report["result"]["split"]
        names = report["dataset"]["held_out"] or [
            name for name in files.namelist() if split in name.split("/") and name[-1] != "/"
        ]
        for name in names:
            with files.open(name) as file:
                images = to_input(Image.open(file), preprocess)
            (logits,) = session.run(["logits"], {"images": images})
            hits.append(preprocess["classes"][logits.argmax()] == PurePosixPath(name).parent.name)
    return float(np.mean(hits))


if __name__ == "__main__":
    print(top1(Path(sys.argv[1]), Path(sys.argv[2])))
