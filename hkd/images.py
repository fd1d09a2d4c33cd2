"""Image files to pictures, in one way for ingestion, training and prediction."""

import re
from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from hkd.errors import InvalidInput
from hkd.limits import DEFAULT_LIMITS, Limits

# Pillow opens many more, among them EPS, which it hands to Ghostscript to be run.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|webp|bmp|gif|tiff?|p[bgpn]m|avif|jp2|j2k)$", re.IGNORECASE
)
IMAGE_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\0\0\0\0|GIF8[79]a|II[*+]\0|MM\0[*+]|P[1-6]\s+[#\d]"
    rb"|....ftypavi[fs]|....jP  |\xff\x4f\xff\x51",
    re.DOTALL,
)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_DEPTH_OFFSET = 24
# The start of a lossless frame: its marker, and its length for 1 to 10 channels.
_LOSSLESS_JPEG = re.compile(rb"\xff[\xc3\xc7\xcb\xcf]\0[\x0b-\x26]")


def decode(
    data: bytes, limits: Limits = DEFAULT_LIMITS, least_side: int | None = None
) -> Image.Image:
    """The picture that a viewer shows: upright, 8-bit RGB, with transparency on white.

    With `least_side`, a JPEG may come smaller, and so sooner, but with no side shorter than that.
    """
    try:
        image = Image.open(BytesIO(data), formats=FORMATS)
        if image.width * image.height > limits.pixels:
            raise Image.DecompressionBombError
        if least_side and isinstance(image, JpegImageFile):
            _decode_smaller(image, data, least_side)
        image.load()
        if image.format == "PNG":
            _scale_colour_key(image, depth=data[_PNG_DEPTH_OFFSET])
        turn = _turn(image)
        picture = _rgb(image)
    except Image.DecompressionBombError:
        raise limits.refusal("pixels", "image") from None
    except UnidentifiedImageError:
        raise InvalidInput(
            "not_an_image", f"image: not a picture in one of these formats: {', '.join(FORMATS)}."
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files.
        raise InvalidInput(
            "broken_image", f"image: the file is damaged ({error}). Save or copy it again."
        ) from error
    picture = picture if turn is None else picture.transpose(turn)
    # The orientation and the profile have been applied, and must not be applied again.
    picture.info = {}
    return picture


def _decode_smaller(image: JpegImageFile, data: bytes, least_side: int) -> None:
    # libjpeg gives a lossless file's rows at full length, and older Pillows make no room for them.
    if min(image.size) >= 2 * least_side and not _LOSSLESS_JPEG.search(data):
        image.draft(None, (least_side, least_side))


def _turn(image: Image.Image) -> Image.Transpose | None:
    # `ImageOps.exif_transpose` also rewrites the other tags, and fails where they are malformed.
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # A viewer shows a picture whose EXIF block is damaged.
        return None


def _scale_colour_key(image: Image.Image, depth: int) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that stands for transparency."""
    key = image.info.get("transparency")
    if key is not None and image.mode == "L" and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif key is not None and image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(channel >> 8 for channel in key)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if image.mode == "CMYK" and (transform := _to_srgb(image.info.get("icc_profile"))):
        return transform.apply(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Grey of 16 bits, or of floats from 0 to 1. Pillow's own conversion clips at 255."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    grey = np.nan_to_num(values.astype(np.float32) * (255 / white)).clip(0, 255).round()
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        return ImageCms.buildTransform(
            BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            "CMYK",
            "RGB",
            # Threads share the transform, which is safe only without its one-pixel cache.
            flags=ImageCms.Flags.NOCACHE,
        )
    except ImageCms.PyCMSError:  # A viewer ignores a profile that it cannot read.
        return None
