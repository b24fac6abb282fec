import struct
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import ExifTags, Image

from builders import noise, save_image
from neurofed.imaging.images import UnreadableImage, read_grey


def with_palette(pixels):
    image = Image.fromarray(255 - pixels)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    return image


FORMS = {
    "rgb.png": lambda pixels: Image.fromarray(pixels).convert("RGB"),
    "rgba.png": lambda pixels: Image.fromarray(pixels).convert("RGBA"),
    "palette.png": with_palette,
    "16-bit.png": lambda pixels: Image.fromarray(pixels.astype(np.uint16) * 257),
    "12-bit.tif": lambda pixels: Image.fromarray(pixels.astype(np.uint16) * 16 + 9),
    "float.tif": lambda pixels: Image.fromarray(pixels.astype(np.float32) / 256),
    "grey.bmp": Image.fromarray,
}


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=12)), st.sampled_from([*FORMS])
)
def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path_factory, pixels, name):
    folder = tmp_path_factory.mktemp("forms")
    FORMS[name](pixels).save(folder / name)
    expected = read_grey(save_image(folder / "plain.png", pixels))
    assert np.array_equal(read_grey(folder / name), expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bit_colour_keeps_its_shades(tmp_path, name):
    bands = np.repeat(noise(0)[..., None].astype(np.uint16) * 4, 3, axis=2)
    sitk.WriteImage(sitk.GetImageFromArray(bands, isVector=True), tmp_path / name)
    assert np.array_equal(read_grey(tmp_path / name), noise(0))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_whose_zero_is_white(tmp_path, dtype):
    content = save_image(tmp_path / "a.tif", 255 - noise(0).astype(dtype)).read_bytes()
    black, white = (struct.pack("<HHII", 262, 3, 1, zero) for zero in (1, 0))
    (tmp_path / "a.tif").write_bytes(content.replace(black, white))
    assert np.array_equal(read_grey(tmp_path / "a.tif"), noise(0))


def test_png_bytes_named_jpg(tmp_path):
    assert np.array_equal(
        read_grey(save_image(tmp_path / "a.JPG", noise(0), format="PNG")), noise(0)
    )


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = noise(0)[:20]
    path = save_image(tmp_path / "a.png", np.rot90(upright), exif=exif)
    assert np.array_equal(read_grey(path), upright)


def test_transparent_pixels_are_background(tmp_path):
    pixels = np.array([[[255, 255, 255, 0], [255, 255, 255, 255]]], np.uint8)
    assert read_grey(save_image(tmp_path / "a.png", pixels)).tolist() == [[0, 255]]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = save_image(tmp_path / name, noise(0))
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(UnreadableImage, match=name):
        read_grey(path)


def test_a_stack_is_not_read_as_its_first_slice(tmp_path):
    more = [Image.fromarray(noise(1))]
    with pytest.raises(UnreadableImage, match="several frames"):
        read_grey(save_image(tmp_path / "a.tif", noise(0), save_all=True, append_images=more))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 1_000_000])
def test_an_absurd_size_is_refused_from_the_header(tmp_path, side):
    path = save_image(tmp_path / "a.png", noise(0))
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(UnreadableImage, match="limit"):
        read_grey(path)
