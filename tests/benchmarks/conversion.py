"""`neurofed convert` beside dcm2niix and SimpleITK: `python conversion.py BRATS`."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
from pydicom import uid

from measuring import timed
from neurofed.dicom.writing import series_datasets, write_series
from neurofed.imaging.grids import resample
from neurofed.imaging.nifti import Volume, read_volume
from neurofed.imaging.sequences import SEQUENCES
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.workers import usable_cores

SERIES, REPEATS, SIDE = 20, 3, 512
BIN = Path(sys.executable).parent
# The competition's files have about 50 tags. These bring ours up to that.
TAGS = dict.fromkeys(
    [
        *("NumberOfAverages", "ImagingFrequency", "EchoNumbers", "MagneticFieldStrength"),
        *("SpacingBetweenSlices", "EchoTrainLength", "PercentSampling", "PixelBandwidth"),
        *("PercentPhaseFieldOfView", "TriggerWindow", "ReconstructionDiameter", "FlipAngle"),
        *("SAR", "SliceLocation", "WindowCenter", "WindowWidth", "RescaleSlope", "EchoTime"),
        *("AccessionNumber", "PatientName", "RepetitionTime"),
    ],
    "1",
) | {"RescaleIntercept": "0", "PatientPosition": "HFS", "SpecificCharacterSet": "ISO_IR 100"}

SIMPLE_ITK = """
import sys
from multiprocessing import get_context
from pathlib import Path

import SimpleITK as sitk

def convert(folder):
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    sitk.WriteImage(image, f"{sys.argv[2]}/{folder.parent.name}{folder.name}.nii.gz", True, 1)

with get_context("fork").Pool(int(sys.argv[3])) as pool:
    pool.map(convert, sorted(Path(sys.argv[1]).glob("*/*")), 1)
"""


def build(brats, folder):
    """Series of 30 to 400 slices in all three planes, with the competition's 0.5 mm pixels."""
    scans = [case.files[sequence] for case in find_cases(brats) for sequence in SEQUENCES]
    counts = np.random.default_rng(0).permutation(np.linspace(30, 400, SERIES).astype(int))
    for number, count in enumerate(counts.tolist()):
        scan, sequence = read_volume(scans[number % len(scans)]), SEQUENCES[number % 4]
        shape = np.array([SIDE, SIDE, count])
        affine = np.eye(4)
        affine[:3, :3] = np.roll(np.eye(3), number % 3, axis=0) * [0.5, 0.5, 190 / count]
        centre = nib.affines.apply_affine(scan.affine, np.array(scan.values.shape) / 2)
        affine[:3, 3] = centre - affine[:3, :3] @ shape / 2
        volume = Volume(np.rint(resample(scan, affine, tuple(shape), 0)).astype(np.int16), affine)
        case = f"{number // 4:05}"
        series = list(series_datasets(volume, case, sequence, SeriesNumber=number, **TAGS))
        for data in series:
            data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        write_series(folder / case / sequence, series)
    os.sync()


def commands(source, out):
    from dcm2niix import bin as dcm2niix

    cores = usable_cores()

    def each_series(*options):
        script = (
            f'ls -d "$1"/*/* | xargs -P {cores} -n 1 "$0" {" ".join(options)} -b n -f %i_%s -o "$2"'
        )
        return ["sh", "-c", script, dcm2niix, source, out]

    return {
        "neurofed": [BIN / "neurofed", "convert", source, out, "--jobs", cores],
        "SimpleITK, level 1": [sys.executable, "-c", SIMPLE_ITK, source, out, cores],
        "dcm2niix, level 1": each_series("-z i -1"),
        "dcm2niix, default level": each_series("-z i"),
    }


def measure(command, out, sample_seconds=None):
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    os.sync()
    seconds, peak = timed(command, sample_seconds, stderr=subprocess.DEVNULL)
    sizes = [path.stat().st_size for path in out.rglob("*.nii.gz")]
    return seconds, peak, sizes


def main(brats, scratch):
    source, out = scratch / "dicom", scratch / "out"
    build(brats, source)
    print(*(f"{name} {metadata.version(name)}" for name in ("dcm2niix", "SimpleITK")), sep=", ")
    tools = commands(source, out)
    rounds = [{name: measure(tool, out) for name, tool in tools.items()} for _ in range(REPEATS)]
    seconds = {name: median(each[name][0] for each in rounds) for name in tools}
    print("| Converter | Seconds | Times ours | Output MB |\n|---|---|---|---|")
    for name, (_, _, sizes) in rounds[0].items():
        assert len(sizes) == SERIES, name
        ratio = seconds[name] / seconds["neurofed"]
        print(f"| {name} | {seconds[name]:.2f} | {ratio:.1f} | {sum(sizes) / 1e6:.0f} |")

    # In this layout the folder names the case, so links make a cohort of any size.
    print("\n| Series | Seconds | Rerun | Peak MB |\n|---|---|---|---|")
    for copies in (1, 10):
        cohort = scratch / f"times{copies}"
        for copy in range(copies):
            for case in source.iterdir():
                shutil.copytree(case, cohort / f"{copy}{case.name}", copy_function=os.link)
        command = commands(cohort, out)["neurofed"]
        took, peak, sizes = measure(command, out, sample_seconds=0.05)
        again, _ = timed(command, stderr=subprocess.DEVNULL)
        print(f"| {len(sizes)} | {took:.1f} | {again:.1f} | {peak / 1e6:.0f} |")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
