"""Writing a volume as a DICOM series, for phantoms, tests and benchmarks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from ..imaging.nifti import Volume
from .geometry import LPS_TO_RAS


def series_datasets(
    volume: Volume, patient: str, description: str, study: str = "1", **tags: Any
) -> Iterator[Dataset]:
    """One MR image for each step of the last axis. UIDs follow from the names given."""
    affine, spacing = LPS_TO_RAS @ volume.affine, volume.spacing
    series = [patient, study, description, str(tags.get("SeriesNumber"))]
    for index, pixels in enumerate(volume.values.T):
        data: Any = Dataset()
        data.file_meta = FileMetaDataset()
        data.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 8 * pixels.itemsize)
        data.update(
            {
                "SOPClassUID": uid.MRImageStorage,
                "SOPInstanceUID": uid.generate_uid(entropy_srcs=[repr([*series, index])]),
                "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[repr(series)]),
                "StudyInstanceUID": uid.generate_uid(entropy_srcs=[repr(series[:2])]),
                "Modality": "MR",
                "ImageType": ["ORIGINAL", "PRIMARY"],
                "PatientID": patient,
                "SeriesDescription": description,
                "SeriesNumber": 1,
                "InstanceNumber": index + 1,
                "ImagePositionPatient": _decimals((affine @ [0, 0, index, 1])[:3]),
                "ImageOrientationPatient": _decimals((affine[:3, :2] / spacing[:2]).T.ravel()),
                "PixelSpacing": _decimals(spacing[1::-1]),
                "SliceThickness": _decimals(spacing[2:]),
                **tags,
            }
        )
        yield data


def write_series(folder: Path, datasets: Iterator[Dataset]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(datasets, start=1):
        data.save_as(folder / f"Image-{number}.dcm", enforce_file_format=True)


def _decimals(values: np.ndarray) -> list[str]:
    return [f"{value:.7f}" for value in values]
