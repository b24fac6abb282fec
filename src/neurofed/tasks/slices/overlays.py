"""Pictures of scans with a model's verdict on them. They stay where the scans are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...datasets.cases import Case, labels_in
from ...imaging.images import read_grey
from ...reporting.contact_sheet import COLUMNS, ROWS, ContactSheet

_OPACITY = 0.6


def write_overlay(path: Path, grey: np.ndarray, evidence: np.ndarray) -> None:
    heat = Image.fromarray(np.rint(255 * evidence).astype(np.uint8))
    colours = ImageOps.colorize(heat, black="blue", mid="red", white="yellow")
    cover = heat.point(lambda value: int(_OPACITY * value))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    Image.composite(colours, Image.fromarray(grey).convert("RGB"), cover).save(
        path, compress_level=1
    )


def write_examples(
    folder: Path, cases: Sequence[Case], scores: np.ndarray, classes: Sequence[str]
) -> None:
    """A page each of wrong and of right calls: the surest mistakes, and the least sure hits."""
    called, sureness = scores.argmax(axis=1), scores.max(axis=1)
    right = called == labels_in(cases)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, chosen, order in (("wrong", ~right, -sureness), ("right", right, sureness)):
        heading = f"{chosen.sum()} {name}. Under each: the true class, then the call and its score."
        sheet = ContactSheet(folder, heading, name)
        for index in [i for i in np.argsort(order, kind="stable") if chosen[i]][: COLUMNS * ROWS]:
            case, call = (
                cases[index],
                f"{classes[called[index]][:11]} {np.exp(sureness[index]):.2f}",
            )
            sheet.add(f"{classes[case.label]}\n{call}", read_grey(case.path))
        sheet.end_page()
