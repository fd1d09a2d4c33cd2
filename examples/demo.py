"""Distil a digit classifier through the HTTP service, then use it with onnxruntime alone.

The service is its own, in a scratch folder, whatever the environment names.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from hkd import cli

OUT = Path("demo-student")
SPEC = Path(__file__).with_name("digits.yaml")


def write_digits(folder: Path) -> None:
    """scikit-learn's 1,797 handwritten digits as class folders, a fifth of them for testing."""
    digits = load_digits()
    for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        file = folder / ("train" if index % 5 else "test") / str(label) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(file)


def classify(files: list[Path]) -> list[str]:
    """All that a device needs: Pillow, onnxruntime and the two downloaded files."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read at import.
    import onnxruntime

    preprocess = json.loads((OUT / "preprocess.json").read_text(encoding="utf-8"))
    height, width = preprocess["image_size"]
    resample = Image.Resampling[preprocess["interpolation"].upper()]
    # The spec's `fit: stretch` is a plain resize.
    images = [Image.open(file).convert("RGB").resize((width, height), resample) for file in files]
    batch = np.stack(images).transpose(0, 3, 1, 2).astype(np.float32) / 255
    (logits,) = onnxruntime.InferenceSession(OUT / "student.onnx").run(None, {"images": batch})
    return [preprocess["classes"][best] for best in logits.argmax(1)]


def main() -> None:
    with TemporaryDirectory() as scratch:
        data = Path(scratch, "digits")
        write_digits(data)
        for name in [name for name in os.environ if name.startswith("HKD_")]:
            del os.environ[name]
        os.environ["HKD_HOME"] = f"{scratch}/home"
        try:
            cli.main(["distill", str(data), "--spec", str(SPEC), "--out", str(OUT)])
        except SystemExit as end:
            if end.code:
                print("The demo keeps no job to resume. To start again: make demo", file=sys.stderr)
                raise
        files = sorted(data.glob("test/*/*.png"))
        answers = classify(files)
        right = sum(answer == file.parent.name for answer, file in zip(answers, files, strict=True))
    print(f"\nIn onnxruntime, {OUT}/student.onnx reads {right} of {len(files)} test digits right.")


if __name__ == "__main__":
    main()
