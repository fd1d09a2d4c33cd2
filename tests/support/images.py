"""Small seeded image sets."""

import colorsys
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image


def write_folder(path, classes=3, per_class=12, size=32, splits=()):
    """Class folders told apart by hue, which no flip or crop changes.

    Each of `splits` gets `per_class` images of every class. `size` is a side or (height, width).
    """
    path = Path(path)
    random = np.random.default_rng(0)
    shape = (size, size, 3) if isinstance(size, int) else (*size, 3)
    for split in splits or ("",):
        for label in range(classes):
            folder = path / split / ("" if split == "unlabelled" else f"class_{label}")
            folder.mkdir(parents=True, exist_ok=True)
            colour = 255 * np.array(colorsys.hsv_to_rgb(label / classes, 0.8, 0.8))
            for number in range(per_class):
                pixels = random.normal(colour, 20, shape).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{label}_{number:03d}.png")
    return path


def zip_bytes(folder):
    """A zip of what `folder` holds; the same files give the same bytes."""
    folder = Path(folder)
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return zip_of({file.relative_to(folder).as_posix(): file.read_bytes() for file in files})


def zip_of(files, compression=zipfile.ZIP_DEFLATED):
    """A zip of {name: bytes}."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()
