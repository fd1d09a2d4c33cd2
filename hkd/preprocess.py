"""How an image is fitted to a model's input, for scoring and prediction: `preprocess.json`."""

import math
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from pydantic import BaseModel

from hkd.spec import Fit

# The centre crop's share of the short side, as in ImageNet's 224 of 256.
CROP_SHARE = 0.875
RESAMPLING = Image.Resampling.BICUBIC
# A large JPEG is decoded at twice the detail that the model sees, and no smaller than this.
_LEAST_SIDE = 512

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Preprocess(BaseModel):
    format: Literal[1] = 1
    classes: list[str]
    image_size: tuple[int, int]
    """Height and width."""
    fit: Fit
    resize: int | None
    """With `crop`: the short side before the centre crop."""
    interpolation: Literal["bicubic"] = "bicubic"
    jpeg_draft: int | None = None
    """The side given to Pillow's `draft`. Files without one were scored on whole images."""

    @classmethod
    def of(
        cls, classes: list[str], image_size: tuple[int, int], fit: Fit, sizes: ArrayLike = (1, 1)
    ) -> Self:
        """`sizes` are the images' heights and widths, N×2. They matter to an oblong crop."""
        resize = None
        if fit == "crop":
            sizes = np.atleast_2d(sizes)
            covering = (image_size / sizes).max(axis=1) * sizes.min(axis=1)
            resize = round(np.quantile(covering, 0.99) / CROP_SHARE)
        draft = max(_LEAST_SIDE, 2 * max(resize or 0, *image_size))
        return cls(classes=classes, image_size=image_size, fit=fit, resize=resize, jpeg_draft=draft)

    def apply(self, image: Image.Image, size: tuple[int, int] | None = None) -> Image.Image:
        """`size` renders the same part of the image for a model with another input size."""
        return render(image, self._window(image), size or self.image_size, self.fit)

    def least_side(self, size: tuple[int, int] | None = None) -> int | None:
        """For `hkd.images.decode`: the side beyond which `apply` has no use for more pixels."""
        zoom = max(a / b for a, b in zip(size or self.image_size, self.image_size, strict=True))
        return self.jpeg_draft and math.ceil(max(zoom, 1) * self.jpeg_draft)

    def _window(self, image: Image.Image) -> Box:
        if self.resize is None:
            return 0, 0, image.width, image.height
        height, width = self.image_size
        # One image in a hundred may need more than `resize` to be covered.
        scale = max(self.resize / min(image.size), width / image.width, height / image.height)
        full_width, full_height = round(image.width * scale), round(image.height * scale)
        left, top = (full_width - width) // 2, (full_height - height) // 2
        x, y = image.width / full_width, image.height / full_height
        return left * x, top * y, (left + width) * x, (top + height) * y


def render(image: Image.Image, box: Box, size: tuple[int, int], fit: Fit) -> Image.Image:
    """The part of `image` in `box`, stretched to `size` or, with `pad`, centred on black."""
    height, width = size
    left, top, right, bottom = box
    box = left, top, min(right, image.width), min(bottom, image.height)  # against rounding
    if fit != "pad":
        return image.resize((width, height), RESAMPLING, box)
    scale = min(width / (right - left), height / (bottom - top))
    inside = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    return ImageOps.pad(image.resize(inside, RESAMPLING, box), (width, height), RESAMPLING)
