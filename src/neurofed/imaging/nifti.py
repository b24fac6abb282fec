"""Reading and writing NIfTI volumes. World coordinates are RAS millimetres."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from ..errors import NeurofedError
from ..files import replacing

MOST_VOXELS = 2**29
LONGEST_SIDE = 8192
# Outside these, a volume's longest side is in other units than its header says.
POSSIBLE_MM = (2.0, 3000.0)
# An sform may be turned a little towards a template, but never mirrored or laid on its side.
LEAST_FORM_COSINE = 0.5

_COMPRESSION_LEVEL = 1
_GZIP_FRAMING = 31
_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    zlib.error,
    isal_zlib.error,
    ImageFileError,
    HeaderDataError,
)
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True)
class Volume:
    """Voxels, with the affine from their indices to world millimetres."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def canonical(self) -> "Volume":
        """Axes swapped and flipped to run as nearly as they can to the right, front and top."""
        turn = nib.orientations.io_orientation(self.affine)
        moved = nib.orientations.inv_ornt_aff(turn, self.values.shape)
        return Volume(nib.orientations.apply_orientation(self.values, turn), self.affine @ moved)


def check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_VOXELS or max(shape) > LONGEST_SIDE:
        raise NeurofedError(
            f"its size, {' x '.join(map(str, shape))}, is over the limit of {MOST_VOXELS:,} "
            f"voxels or {LONGEST_SIDE:,} a side"
        )


def nifti_stem(path: Path) -> str | None:
    """The name without `.nii` or `.nii.gz`; None for any other file."""
    for suffix in (".nii", ".nii.gz"):
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return None


def read_volume(path: Path) -> Volume:
    """True values in the file's own axis order. Voxels that are not finite become 0."""
    try:
        image: Any = nib.load(path)
        shape, header = tuple(map(int, image.shape)), image.header
        check_size(shape)
        if len(shape) < 3 or math.prod(shape[3:]) != 1 or min(shape) < 1:
            raise NeurofedError(f"its shape is {shape}, so it is not one 3D volume")
        if header.get_data_dtype().kind not in "iuf":
            raise NeurofedError("it holds colours or complex numbers, not MRI intensities")
        affine = image.affine.copy()
        placed = header["sform_code"] or header["qform_code"]
        if not (placed and np.isfinite(affine).all() and np.linalg.det(affine)):
            raise NeurofedError("it has no valid sform or qform, so left and right are unknown")
        affine[:3] *= _MILLIMETRES.get(header.get_xyzt_units()[0], 1)
        _check_placement(header, affine, shape)
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            stored = type(image).from_stream(stream).dataobj
            # Unscaled integers stay as they are: converting a large scan costs more than reading.
            whole = stored.dtype.kind != "f" and (stored.slope, stored.inter) == (1, 0)
            values = np.asarray(stored, None if whole else np.float32)
            # Gzip's checksum is tested only at the end of the stream.
            stream.read(1)
    except NeurofedError as error:
        raise NeurofedError(f"{path}: {error.message}") from None
    except _DAMAGE as error:
        raise NeurofedError(f"{path}: damaged, or not a NIfTI file ({error})") from None
    if not whole:
        values = np.nan_to_num(values, posinf=0, neginf=0)
    return Volume(values.reshape(shape[:3]), affine)


def _check_placement(header: Any, affine: np.ndarray, shape: tuple[int, ...]) -> None:
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not POSSIBLE_MM[0] < (extent := max(spacing * shape[:3])) < POSSIBLE_MM[1]:
        raise NeurofedError(
            f"its voxel size is {' x '.join(f'{mm:.3g}' for mm in spacing)} mm, so it is "
            f"{extent:.3g} mm across. Correct the units in its header"
        )
    if header["sform_code"] and header["qform_code"]:
        axes = header.get_qform()[:3, :3]
        agreement = (axes / np.linalg.norm(axes, axis=0) * affine[:3, :3] / spacing).sum(axis=0)
        if agreement.min() < LEAST_FORM_COSINE:
            raise NeurofedError(
                "its qform and sform disagree on its orientation, so left and right are unknown. "
                "Convert it again, or clear the code of the wrong one"
            )


def write_slices(
    path: Path,
    slices: Iterable[np.ndarray],
    shape: tuple[int, int, int],
    dtype: np.dtype,
    affine: np.ndarray,
    scaling: tuple[float, float] = (1, 0),
) -> None:
    """Stream slices, each [second axis, first axis], to .nii.gz. The header holds no text."""
    header: Any = nib.Nifti1Header(endianness="<")
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_slope_inter(*scaling)
    header.set_xyzt_units("mm")
    header.set_data_offset(header.single_vox_offset)
    packer = isal_zlib.compressobj(_COMPRESSION_LEVEL, wbits=_GZIP_FRAMING)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(packer.compress(header.binaryblock.ljust(header.single_vox_offset, b"\0")))
        for pixels in slices:
            file.write(packer.compress(np.ascontiguousarray(pixels, header.get_data_dtype()).data))
        file.write(packer.flush())


def write_volume(path: Path, volume: Volume) -> None:
    values = volume.values
    write_slices(path, values.T, values.shape, values.dtype, volume.affine)
