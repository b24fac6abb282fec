"""The one path from a 2D image file to a model's input."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from ..errors import NeurofedError

# The suffix only marks a file as an image: Pillow tells the format from the bytes.
SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"})
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF")
MOST_PIXELS = 8192 * 8192
# Raise when a change here alters any pixel, so that cached features are not reused.
PREPROCESSING_VERSION = 1

MOST_GREY_IN_A_MASK = 0.1

_DEEP_MODES = ("I", "F")
_LUMA = np.array([0.299, 0.587, 0.114])

# Our own limit is lower, and refuses the image.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class UnreadableImage(NeurofedError):
    """A file that does not decode as an image."""


def read_grey(path: Path) -> np.ndarray:
    """Upright 8-bit grey pixels, stretched to the full range so that bit depth has no effect."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(
                    f"{image.width}x{image.height} is over the limit of {MOST_PIXELS:,} pixels"
                )
            # A JPEG's further frames are previews.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise ValueError("it holds several frames; save one slice to a file")
            return _stretch(_to_grey(ImageOps.exif_transpose(_true_values(image, path))))
    except Image.UnidentifiedImageError:
        raise UnreadableImage(f"{path}: not an image") from None
    # Pillow's decoders report damaged files with all of these.
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"{path}: {error}") from None


def _true_values(image: Any, path: Path) -> Image.Image:
    """Pillow cuts 16-bit colour down to 8 bits, and inverts WhiteIsZero only up to 8 bits."""
    if image.mode.startswith(_DEEP_MODES):
        if image.format != "TIFF" or image.tag_v2.get(PHOTOMETRIC_INTERPRETATION, 1) != 0:
            return image
        values = -np.asarray(image, np.float32)
    elif image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args):
        import SimpleITK as sitk

        try:
            bands = sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO=f"{image.format}ImageIO"))
        except RuntimeError:
            raise ValueError("its 16-bit colours cannot be decoded") from None
        values = bands[..., 0] if bands.shape[-1] == 2 else bands[..., :3] @ _LUMA
        values = values * (bands[..., -1] / 65535 if bands.shape[-1] in (2, 4) else 1)
    else:
        return image
    deep = Image.fromarray(values.astype(np.float32))
    deep.info = image.info
    return deep


def why_no_scan(grey: np.ndarray) -> str:
    """A scan has shades of grey. A mask has only its edge and its compression to give it any."""
    if not grey.any():
        return "blank"
    shades = np.bincount(grey.ravel() // 32, minlength=8)
    return "a mask" if shades[1:7].sum() < MOST_GREY_IN_A_MASK * min(shades[0], shades[7]) else ""


def _to_grey(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(_DEEP_MODES):
        return np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert("L"))


def _stretch(pixels: np.ndarray) -> np.ndarray:
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype == np.uint8 and (low, high) == (0, 255):
        return pixels
    # Multiplying first keeps whole numbers exact, so halves round alike at every depth.
    scaled = (pixels.astype(np.float64) - low) * 255 / ((high - low) or 1)
    return np.rint(scaled).astype(np.uint8)


def resize(grey: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(grey).resize((size, size), Image.Resampling.BILINEAR))


def pixel_digest(grey: np.ndarray) -> str:
    """Identifies an image by what it shows, whatever its name or format."""
    return hashlib.sha256(repr(grey.shape).encode() + grey.tobytes()).hexdigest()[:32]
