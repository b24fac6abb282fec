#!/usr/bin/env python3
"""Kaggle's TCGA-LGG slices to NIfTI cases: tcga_lgg_slices.py KAGGLE_3M OUT

Each TIFF holds T1w, FLAIR and T1wCE as its three colours, with FLAIR in place of one that is
missing. The files have no geometry, so a usual pixel size and height of the brain are assumed.
"""

import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

PIXEL_MM, STACK_MM = 0.94, 150.0


def stack(paths: list[Path]) -> np.ndarray:
    return np.stack([np.asarray(Image.open(path)) for path in paths]).T


def write_case(folder: Path, out: Path) -> None:
    numbered = {int(p.stem.rpartition("_")[2]): p for p in folder.glob("*[0-9].tif")}
    if not numbered or sorted(numbered) != list(range(1, len(numbered) + 1)):
        sys.exit(f"{folder} lacks some of its slices. Download it again.")
    slices = [numbered[number] for number in sorted(numbered)]
    plain, flair, enhanced = stack(slices)
    outline = stack([path.with_stem(f"{path.stem}_mask") for path in slices])
    volumes = {"T1w": plain, "T1wCE": enhanced}
    volumes = {name: each for name, each in volumes.items() if not np.array_equal(each, flair)}
    affine = np.diag([-PIXEL_MM, -PIXEL_MM, STACK_MM / len(slices), 1])
    out.mkdir(parents=True)
    for name, values in (volumes | {"FLAIR": flair, "seg": outline}).items():
        nib.save(nib.Nifti1Image(values, affine), out / f"{name}.nii.gz")


def main(download: Path, out: Path) -> None:
    if not (folders := sorted(download.glob("TCGA_*_*_*"))):
        sys.exit(f"{download} has no TCGA_* folders. Give the download's kaggle_3m folder.")
    if out.exists():
        sys.exit(f"{out} exists. Choose a new folder.")
    for folder in folders:
        # The folder's name ends in a date, which the sheet's ids lack.
        write_case(folder, out / folder.name.rpartition("_")[0])
    shutil.copy(download / "data.csv", out)
    print(f"Wrote {len(folders)} cases to {out}.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
