"""Synthetic head slices with a known answer, for demonstrations and tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from ...datasets.synthetic import mark_synthetic
from ...files import require_empty
from ...workers import read_ahead

CLASSES = ("glioma", "meningioma", "notumor", "pituitary")
PER_CLASS = 150
SIZE = 128


def draw_slice(kind: str, size: int, rng: np.random.Generator) -> np.ndarray:
    """An axial head of random shape, pose and contrast. Only the lesion tells the class."""
    rows, columns = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    # Points are complex numbers, moved so that the skull is the unit circle.
    point = columns + 1j * rows - complex(*rng.uniform(-0.08, 0.08, 2))
    point *= np.exp(1j * rng.uniform(-0.25, 0.25))
    point = point.real / rng.uniform(0.62, 0.8) + 1j * point.imag / rng.uniform(0.76, 0.9)
    radius = abs(point)

    def field(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((cells, cells), dtype=np.float32))
        return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))

    def disc(centre: complex, reach: float) -> np.ndarray:
        return abs(point - centre) / reach

    brain = radius < 0.86
    tissue = rng.uniform(0.33, 0.45) + 0.07 * np.tanh(2 * field(18)) + 0.04 * field(5)
    image = np.where(brain, tissue, 0.0)
    image[(radius > 0.93) & (radius < 1)] = rng.uniform(0.7, 1.0)
    width = rng.uniform(0.04, 0.09)
    image[np.hypot((abs(point.real) - 0.12) / width, (point.imag + 0.05) / 0.26) < 1] = 0.12

    direction = np.exp(2j * np.pi * rng.random())
    if kind == "glioma":
        lesion = disc(direction * rng.uniform(0.3, 0.45), rng.uniform(0.2, 0.3)) + 0.12 * field(12)
        image[brain & (lesion < 1)] = rng.uniform(0.7, 0.9)
        image[brain & (lesion < 0.68)] = 0.15
    elif kind == "meningioma":
        image[brain & (disc(direction * 0.76, rng.uniform(0.2, 0.3)) < 1)] = rng.uniform(0.75, 0.95)
    elif kind == "pituitary":
        image[disc(1j * rng.uniform(0.25, 0.4), rng.uniform(0.1, 0.15)) < 1] = rng.uniform(0.8, 1)

    noise = rng.normal(0, rng.uniform(0.01, 0.04), (2, size, size))
    magnitude = np.hypot(image + noise[0], noise[1])
    return np.rint(255 * np.clip(magnitude, 0, 1)).astype(np.uint8)


def write_slices(folder: Path, per_class: int = PER_CLASS, size: int = SIZE, seed: int = 0) -> None:
    require_empty(folder)
    mark_synthetic(folder)
    for kind in CLASSES:
        (folder / kind).mkdir()

    def write(number: int) -> None:
        label, index = divmod(number, per_class)
        pixels = draw_slice(CLASSES[label], size, np.random.default_rng([seed, label, index]))
        Image.fromarray(pixels).save(folder / CLASSES[label] / f"{index:05}.png", compress_level=1)

    list(read_ahead(write, range(len(CLASSES) * per_class)))
