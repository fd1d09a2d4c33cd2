"""A training view is a pure function of seed, image and view number.

That is what lets a resumed run see the same pixels, and teacher and student the same crop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from hkd.preprocess import RESAMPLING, Box, render
from hkd.spec import Augment, Fit
from hkd_core.data.augment import cutmix, erase, mixup, randaugment
from hkd_core.data.pictures import Pictures

# A crop's proportions differ from the input's by at most this factor.
DISTORTION = 4 / 3
# Pixels kept for each pixel of the input, along a side: detail for the tighter crops.
OVERSAMPLING = 1.5
ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)

Size = tuple[int, int]


def working_sizes(originals: NDArray[np.int64], sizes: Sequence[Size]) -> NDArray[np.int64]:
    """The N×2 sizes at which images are kept for cropping: never larger than they came."""
    needed = OVERSAMPLING * np.max(sizes, axis=0)
    scale = np.minimum((needed / originals).max(axis=1, keepdims=True), 1)
    return np.maximum((originals * scale).round().astype(np.int64), 1)


def to_working_size(image: Image.Image, size: Size) -> Image.Image:
    return image.resize(size[::-1], RESAMPLING)


@dataclass(frozen=True)
class View:
    images: list[Image.Image]
    """The same crop at each of the sizes."""
    labels: list[tuple[int, float]]
    """Each label, with its share of the pixels."""


@dataclass(frozen=True)
class Views:
    pictures: Pictures
    sizes: Sequence[Size]
    proportions: float
    """Width over height of the student's input, which shapes the crop for every model."""
    fit: Fit
    augment: Augment
    seed: int

    def __call__(self, index: int, number: int) -> View:
        random = np.random.default_rng([self.seed, index, number])
        labels = self.pictures.split.labels
        images = self._draw(index, random)
        blending, cutting = self.augment.mixup or 0, self.augment.cutmix or 0
        if not (blending or cutting):
            return View(images, [(labels[index], 1.0)])
        partner = int(random.integers(len(self.pictures)))
        others = self._draw(partner, random)
        if cutting and (not blending or random.random() < 0.5):
            share = random.beta(cutting, cutting)
            mixed = cutmix(images, others, share, random)
        else:
            share = random.beta(blending, blending)
            mixed = mixup(images, others, share)
        return View(mixed, [(labels[index], 1 - share), (labels[partner], share)])

    def _draw(self, index: int, random: np.random.Generator) -> list[Image.Image]:
        picture = self.pictures[index]
        box = self._crop(picture, random)
        if random.random() < 0.5 and self.augment.flip:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if strength := self.augment.colour:
            for enhancer in ENHANCERS:
                picture = enhancer(picture).enhance(1 + random.uniform(-strength, strength))
        images = [render(picture, box, size, self.fit) for size in self.sizes]
        if self.augment.randaugment:
            images = randaugment(images, self.augment.randaugment, random)
        return erase(images, random) if random.random() < (self.augment.erase or 0) else images

    def _crop(self, picture: Image.Image, random: np.random.Generator) -> Box:
        scale = self.augment.crop_scale or 1.0
        area = random.uniform(*(scale if isinstance(scale, tuple) else (scale, 1.0)))
        # Up to this distortion, the crop still fits in the largest window.
        limit = min(math.log(DISTORTION), abs(math.log(area)))
        distortion = math.exp(random.uniform(-limit, limit))
        width, height = float(picture.width), float(picture.height)
        if self.fit == "crop":
            width = min(width, height * self.proportions)
            height = width / self.proportions
        width, height = width * math.sqrt(area * distortion), height * math.sqrt(area / distortion)
        left = random.random() * max(picture.width - width, 0)
        top = random.random() * max(picture.height - height, 0)
        return left, top, left + width, top + height
