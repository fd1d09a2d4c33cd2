"""How an image is fitted to a model's input, for scoring and prediction: `preprocess.json`."""

from typing import Literal, Self

from PIL import Image, ImageOps
from pydantic import BaseModel

from hkd.spec import Fit

# The centre crop's share of the short side, as in ImageNet's 224 of 256.
CROP_SHARE = 0.875
RESAMPLING = Image.Resampling.BICUBIC


class Preprocess(BaseModel):
    format: Literal[1] = 1
    classes: list[str]
    image_size: tuple[int, int]
    """Height and width."""
    fit: Fit
    resize: int | None
    """With `crop`: the short side before the centre crop."""
    interpolation: Literal["bicubic"] = "bicubic"

    @classmethod
    def of(cls, classes: list[str], image_size: tuple[int, int], fit: Fit) -> Self:
        resize = round(min(image_size) / CROP_SHARE) if fit == "crop" else None
        return cls(classes=classes, image_size=image_size, fit=fit, resize=resize)

    def apply(self, image: Image.Image) -> Image.Image:
        height, width = self.image_size
        if self.fit == "stretch":
            return image.resize((width, height), RESAMPLING)
        if self.resize is None:
            return pad(image, self.image_size)
        # An oblong input may need more than `resize` to be covered.
        scale = max(self.resize / min(image.size), width / image.width, height / image.height)
        full_width, full_height = round(image.width * scale), round(image.height * scale)
        left, top = (full_width - width) // 2, (full_height - height) // 2
        # Resampling the crop alone keeps a very long image from being enlarged whole.
        x, y = image.width / full_width, image.height / full_height
        right, bottom = min((left + width) * x, image.width), min((top + height) * y, image.height)
        return image.resize((width, height), RESAMPLING, box=(left * x, top * y, right, bottom))


def pad(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """The whole image, centred on black."""
    height, width = size
    scale = min(width / image.width, height / image.height)
    inside = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return ImageOps.pad(image.resize(inside, RESAMPLING), (width, height), RESAMPLING)
