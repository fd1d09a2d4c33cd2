import itertools
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hkd.errors import HkdError, InvalidInput, TooLarge
from hkd.images import FORMATS, decode
from hkd.limits import Limits
from tests.support.ingested import encoded, picture

WHITE = (255, 255, 255)
UPRIGHT = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)


def row(data):
    return [tuple(pixel) for pixel in np.asarray(decode(data))[0].tolist()]


def png(width, depth, colour_type, pixels, key):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">2I5B", width, 1, depth, colour_type, 0, 0, 0)
    chunks = [header, b"tRNS" + key, b"IDAT" + zlib.compress(b"\0" + pixels), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    {
        1: UPRIGHT,
        2: UPRIGHT[:, ::-1],
        3: UPRIGHT[::-1, ::-1],
        4: UPRIGHT[::-1],
        5: UPRIGHT.swapaxes(0, 1),
        6: np.rot90(UPRIGHT),
        7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
        8: np.rot90(UPRIGHT, -1),
    }.items(),
)
def test_exif_orientation_is_applied_once(format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = decode(encoded(Image.fromarray(stored), format, exif=exif, lossless=True))
    assert np.array_equal(image, UPRIGHT)
    assert np.array_equal(decode(encoded(image, "PNG")), UPRIGHT)


@pytest.mark.parametrize(
    ("stored", "format", "decoded"),
    [
        ((1280, 1024), "JPEG", (128, 160)),
        ((1280, 1016), "JPEG", (254, 320)),
        ((1281, 1024), "JPEG", (128, 161)),
        ((320, 248), "JPEG", (248, 320)),
        ((320, 256), "PNG", (256, 320)),
    ],
)
def test_a_jpeg_shrinks_but_no_side_below_the_least(stored, format, decoded):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.new("L", stored), format, exif=exif)
    assert (decode(data, least_side=128).size, decode(data).size) == (decoded, stored[::-1])
    with pytest.raises(TooLarge):
        decode(data, Limits(pixels=stored[0] * stored[1] - 1), 128)


def test_a_lossless_jpeg_is_decoded_whole():
    def segment(marker, body):
        return struct.pack(">2BH", 0xFF, marker, len(body) + 2) + body

    # Its one Huffman code says that a pixel equals the last.
    frame = segment(0xC3, struct.pack(">B2H4B", 8, 64, 64, 1, 1, 0x11, 0))
    scan = segment(0xC4, b"\0\1" + bytes(16)) + segment(0xDA, b"\1\1\0\1\0\0") + bytes(512)
    image = decode(b"\xff\xd8" + frame + scan + b"\xff\xd9", least_side=8)
    assert image.getcolors() == [(64 * 64, (128, 128, 128))]


def test_a_damaged_exif_block_does_not_spoil_the_picture():
    assert np.array_equal(decode(encoded(Image.fromarray(UPRIGHT), "PNG", exif=b"junk")), UPRIGHT)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_rgb(format):
    image = decode(encoded(Image.new("RGB", (16, 8), (200, 100, 50)), format))
    assert (image.mode, image.size) == ("RGB", (16, 8))
    assert image.getpixel((0, 0)) == pytest.approx((200, 100, 50), abs=3)


def test_transparency_is_shown_on_white():
    rgba = np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8)
    assert row(encoded(Image.fromarray(rgba), "PNG")) == [WHITE, (127, 127, 127), (1, 2, 3)]
    assert row(encoded(Image.new("LA", (1, 1), (9, 0)), "PNG")) == [WHITE]
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([9, 9, 9, 1, 2, 3])
    for format in ("PNG", "GIF"):
        assert row(encoded(palette, format, transparency=0)) == [WHITE, (1, 2, 3)]


def test_a_transparent_colour_is_found_at_any_depth():
    assert row(png(2, 4, 0, b"\x12", b"\0\1")) == [WHITE, (34, 34, 34)]
    assert row(png(2, 16, 0, b"\x10\x10\x20\x20", b"\x10\x10")) == [WHITE, (32, 32, 32)]
    assert row(png(2, 16, 2, b"\x10\x01" * 3 + b"\1\1" * 3, b"\x10\x01" * 3)) == [WHITE, (1, 1, 1)]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(format):
    image = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert row(encoded(image, format)) == [(0, 0, 0), (100, 100, 100), WHITE]


def test_float_grey_runs_from_zero_to_one():
    image = Image.fromarray(np.array([[np.nan, 0.2, 1]], np.float32))
    assert row(encoded(image, "TIFF")) == [(0, 0, 0), (51, 51, 51), WHITE]


def grey_press_profile():
    """A CMYK profile whose coloured inks print L* = 50 grey, which is 119 in sRGB."""
    curve = bytes(range(256))
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    inks = itertools.product((0, 1), repeat=4)
    grid = b"".join(bytes([0 if ink[3] else 128 if any(ink) else 255, 128, 128]) for ink in inks)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + curve * 4 + grid + curve * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4s2I", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize(
    ("profile", "shown"),
    [(None, (0, 255, 255)), (b"junk", (0, 255, 255)), (grey_press_profile(), (119, 119, 119))],
    ids=["none", "damaged", "press"],
)
def test_cmyk_goes_through_its_profile(profile, shown):
    cyan = encoded(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=profile)
    assert row(cyan)[0] == pytest.approx(shown, abs=3)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "not_an_image"),
        (encoded(Image.new("RGB", (4, 4)), "EPS"), "not_an_image"),
        (picture(0, "JPEG", (64, 64))[:-500], "broken_image"),
    ],
    ids=["empty", "eps", "truncated"],
)
def test_what_is_no_picture_is_refused(data, code):
    with pytest.raises(InvalidInput) as caught:
        decode(data)
    assert caught.value.code == code


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(TooLarge, match="178,000,000 pixels"):
        decode(png(2**30, 8, 0, b"", b"\0\0"))
    with pytest.raises(TooLarge, match="15 pixels"):
        decode(picture(0), Limits(pixels=15))
    assert decode(picture(0), Limits(pixels=16)).size == (4, 4)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(FORMATS[:7]), st.integers(0, 1000), st.integers(0, 255))
def test_damage_gives_a_picture_or_a_message(format, position, byte):
    data = bytearray(picture(0, format))
    data[position % len(data)] = byte
    try:
        outcome = decode(bytes(data), Limits(pixels=10_000)).mode
    except HkdError as error:
        outcome = error.code
    assert outcome in {"RGB", "not_an_image", "broken_image", "too_large"}
