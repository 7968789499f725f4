"""The reader, on files that other libraries wrote."""

import io
import itertools
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from i2i.data.images.codec import decode, describe, encode_png
from i2i.data.images.formats import ImageFormat
from i2i.data.images.limits import UnreadableImage
from i2i.data.images.transforms import View

seeded = settings(derandomize=True, deadline=None, max_examples=150)
SIDES = st.integers(1, 40)


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def noise(shape, dtype="u1", seed=0):
    return np.random.RandomState(seed).randint(np.iinfo(dtype).max + 1, size=shape, dtype=dtype)


def turned(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


@seeded
@given(
    SIDES,
    SIDES,
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA"]),
    st.sampled_from(["PNG", "TIFF"]),
    st.integers(1, 8),
)
def test_a_file_comes_out_upright_over_white(height, width, mode, kind, orientation):
    image = Image.fromarray(noise((height, width, 4 if "A" in mode else 3))).convert(mode)
    data = saved(image, kind, exif=turned(orientation))
    image.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert(
        "RGB"
    )
    picture, described = decode(data), describe(data)
    assert picture.shape == (described.height, described.width, described.channels)
    assert picture.shape == (upright.height, upright.width, 3 if mode[0] in "PR" else 1)
    assert np.abs(picture - np.asarray(expected).astype(int)).max() <= 1


@seeded
@given(SIDES, SIDES, st.sampled_from([1, 3, 4]), st.sampled_from(["png", "tiff", "planes"]))
def test_sixteen_bits_come_out_whole(height, width, channels, kind):
    pixels = noise((height, width, channels), "u2")
    if kind == "png":
        data = imagecodecs.png_encode(pixels[:, :, 0].copy() if channels == 1 else pixels)
    elif channels == 1:
        data = saved(Image.fromarray(pixels[:, :, 0]), "TIFF", compression="tiff_lzw")
    else:
        stored = np.moveaxis(pixels, 2, 0).copy() if kind == "planes" else pixels
        layout = {"planarconfig": "separate" if kind == "planes" else "contig"}
        layout |= {"extrasample": "unassalpha"} if channels == 4 else {}
        data = imagecodecs.tiff_encode(stored, photometric="rgb", compression="lzw", **layout)
    alpha = pixels[:, :, 3:] / 65535 if channels == 4 else 1
    picture = decode(bytes(data))
    assert picture.dtype == np.uint16
    assert np.array_equal(picture, np.rint(pixels[:, :, :3] * alpha + 65535 * (1 - alpha)))
    assert np.array_equal(decode(encode_png(picture)), picture)


@seeded
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "GIF"]),
    st.floats(0, 1),
    st.binary(max_size=3),
    st.booleans(),
)
def test_a_damaged_file_is_read_or_named_and_ingest_agrees(kind, share, rubbish, cut):
    data = saved(Image.fromarray(noise((24, 24, 3))), kind)
    place = int(share * len(data))
    data = data[:place] + rubbish + (b"" if cut else data[place + len(rubbish) :])
    try:
        described = describe(data)
    except UnreadableImage as error:
        assert str(error)
    else:  # What ingest lets in must not end a run later.
        assert decode(data).shape == (described.height, described.width, described.channels)


def test_a_cut_jpeg_is_refused():
    for read, progressive in itertools.product((decode, describe), (False, True)):
        data = saved(Image.fromarray(noise((64, 64, 3))), "JPEG", progressive=progressive)
        with pytest.raises(UnreadableImage, match="truncated"):
            read(data[:-500])


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF", "HEIF"])
def test_a_cameras_files_are_turned_once(kind):
    image = Image.new("RGB", (64, 32), "red")
    image.paste("blue", (32, 0, 64, 32))
    if kind == "HEIF":
        pillow_heif.encode(
            "RGB", image.size, image.tobytes(), file := io.BytesIO(), exif=turned(6).tobytes()
        )
        data = file.getvalue()
    else:
        data = saved(image, kind, exif=turned(6))
    picture = decode(data).astype(int)
    assert describe(data)[:2] == (32, 64)
    assert np.abs(picture[[8, 56], 16] - [[255, 0, 0], [0, 0, 255]]).max() < 10


def test_profiles_and_inks_become_srgb():
    adobe, green = imagecodecs.cms_profile("adobergb"), (100, 150, 100)
    in_srgb = (66, 151, 96)  # By the two spaces' published matrices.
    plain = saved(Image.new("RGB", (8, 8), green), icc_profile=adobe)
    deep = imagecodecs.tiff_encode(257 * np.full((8, 8, 3), green, "u2"), iccprofile=adobe)
    assert decode(plain)[0, 0].tolist() == pytest.approx(in_srgb, abs=1.5)
    assert decode(bytes(deep))[0, 0] / 257 == pytest.approx(in_srgb, abs=1.5)
    assert tuple(decode(saved(Image.new("RGB", (8, 8), green), icc_profile=b"junk"))[0, 0]) == green
    cyan = saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG")
    assert decode(cyan)[0, 0].tolist() == pytest.approx((0, 255, 255), abs=2)


def test_an_xray_that_counts_from_white():
    data = imagecodecs.tiff_encode(np.full((4, 4), 1000, "u2"), photometric="miniswhite")
    assert decode(bytes(data)).max() == 65535 - 1000


@pytest.mark.parametrize("side", [17_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(saved(Image.new("L", (1, 1))))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    for read in (describe, decode):
        with pytest.raises(UnreadableImage, match="limit of 268,435,456 pixels"):
            read(bytes(data))


@seeded
@given(
    st.integers(1, 200),
    st.integers(1, 200),
    st.sampled_from(["square", "short_side", "native"]),
    st.booleans(),
)
def test_a_view_has_the_shape_that_the_cache_expects(height, width, fit, deep):
    view = View(32, "bicubic", ImageFormat(fit, 1, deep))
    picture = noise((height, width, 3), "u2" if deep else "u1")
    stored = view.stored(picture)
    assert (stored.shape, stored.dtype) == ((*view.stored_shape(height, width), 1), view.dtype)
    assert view.pixels(picture).shape == (32, 32, 1)
    if fit == "short_side" and max(height, width) <= 16 * min(height, width):
        assert stored.shape[0] / stored.shape[1] == pytest.approx(height / width, rel=0.02)
