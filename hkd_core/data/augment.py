"""Changes to a view after its crop. Each is the same at every size that the view has."""

import math
import random as global_random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from PIL import Image
from timm.data.auto_augment import AugmentOp, rand_augment_choices, rand_augment_ops

from hkd.preprocess import RESAMPLING

RANDAUGMENT_LAYERS = 2
# The share of the area that is erased, and the most that its sides differ by (Zhong et al., 2020).
ERASED_AREA, ERASED_ELONGATION = (0.02, 1 / 3), 1 / 0.3
NOISE_SIDE = 64

Images = list[Image.Image]
Window = tuple[float, float, float, float]
"""Left, top, right and bottom, from 0 to 1."""


def randaugment(images: Images, magnitude: int, random: np.random.Generator) -> Images:
    operations = _operations(magnitude)
    for number in random.integers(len(operations), size=RANDAUGMENT_LAYERS):
        seed, changed = int(random.integers(2**32)), []
        for image in images:
            with _seeded(seed):
                changed.append(operations[number](image))
        images = changed
    return images


def erase(images: Images, random: np.random.Generator) -> Images:
    elongation = ERASED_ELONGATION ** random.uniform(-1, 1)
    window = _window(random.uniform(*ERASED_AREA), elongation, random)
    noise = Image.fromarray(random.integers(256, size=(NOISE_SIDE, NOISE_SIDE, 3), dtype=np.uint8))
    return [_paste(x, noise.resize(x.size, Image.Resampling.NEAREST), window) for x in images]


def mixup(images: Images, others: Images, share: float) -> Images:
    return [Image.blend(a, b, share) for a, b in zip(images, others, strict=True)]


def cutmix(images: Images, others: Images, share: float, random: np.random.Generator) -> Images:
    """The window lies within the image, so `share` is what `others` get of it, but for rounding."""
    window = _window(share, 1, random)
    return [_paste(a, b, window) for a, b in zip(images, others, strict=True)]


def _window(area: float, elongation: float, random: np.random.Generator) -> Window:
    width, height = (min(math.sqrt(area * e), 1) for e in (elongation, 1 / elongation))
    left, top = random.random() * (1 - width), random.random() * (1 - height)
    return left, top, left + width, top + height


def _paste(image: Image.Image, patch: Image.Image, window: Window) -> Image.Image:
    left, top, right, bottom = (
        round(x * side) for x, side in zip(window, image.size * 2, strict=True)
    )
    pasted = image.copy()
    pasted.paste(patch.crop((left, top, right, bottom)), (left, top))
    return pasted


@cache
def _operations(magnitude: int) -> list[AugmentOp]:
    """timm's `rand-m…-mstd0.5-inc1`."""
    settings = {"magnitude_std": 0.5, "interpolation": RESAMPLING}
    choices = rand_augment_choices("")
    operations: list[AugmentOp] = rand_augment_ops(magnitude, hparams=settings, transforms=choices)
    return operations


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """timm's operations draw on Python's global generator."""
    state = global_random.getstate()
    global_random.seed(seed)
    try:
        yield
    finally:
        global_random.setstate(state)
