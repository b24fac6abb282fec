"""Small pictures of a prepared case, to look at and to recognise a scan by."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from ...datasets.near_copies import near_copies, thumbnail
from ...imaging.images import resize
from ...imaging.planes import as_viewed
from ...imaging.prepared import CaseFaults, PreparedCase
from ...settings.data import VolumeSettings
from .cohort import CaseFolder, load_prepared
from .same_head import HeadSignature, compute_signature, find_same_heads

_VIEW_PIXELS = 96
# Whole heads all correlate. What is left after taking out this blur is particular to one scan.
_OUTLINE_BLUR_PIXELS = 2
_BRAIN_COLOUR, _FOCUS_COLOUR = (0, 170, 255), (255, 210, 0)


@dataclass(frozen=True)
class CaseSummary:
    """What preparing a case has shown, without its volumes."""

    # Each sequence in each plane, through the tumour if there is one, with the regions drawn.
    views: dict[str, list[np.ndarray]] = field(default_factory=dict)
    # For each sequence, a thumbnail that only the same scan would give.
    details: dict[str, np.ndarray] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    # What is wrong with each sequence that the case goes without.
    absent: dict[str, str] = field(default_factory=dict)
    unusable: str = ""
    signature: HeadSignature | None = None

    def lacks(self, apart_from: Collection[str] = ()) -> str:
        return ", ".join(why for name, why in self.absent.items() if name not in apart_from)


def summarise_case(case: CaseFolder, settings: VolumeSettings, cache: Path) -> CaseSummary:
    if case.faults:
        return CaseSummary(faults=case.faults)
    try:
        prepared = load_prepared(case.files, settings, cache)
    except CaseFaults as error:
        return CaseSummary(faults=error.faults)
    greys = greys_of(prepared, settings)
    return CaseSummary(
        views={sequence: _views(grey, prepared) for sequence, grey in greys.items()},
        details=details_of(prepared, settings),
        absent=case.absent(prepared),
        unusable=prepared.unusable,
        signature=compute_signature(prepared),
    )


def details_of(prepared: PreparedCase, settings: VolumeSettings) -> dict[str, np.ndarray]:
    return {sequence: _detail(grey) for sequence, grey in greys_of(prepared, settings).items()}


def greys_of(prepared: PreparedCase, settings: VolumeSettings) -> dict[str, np.ndarray]:
    low = -1 if settings.scaling == "min_max" else 0
    return {
        sequence: (255 * (values.astype(np.float32) - low) / (1 - low)).astype(np.uint8)
        for sequence, values in prepared.volumes.items()
    }


def _view(values: np.ndarray, axis: int, index: int, pixels: int = _VIEW_PIXELS) -> np.ndarray:
    return resize(as_viewed(values, axis, index), pixels)


def outlined(
    grey: np.ndarray, masks: Sequence[np.ndarray | None], axis: int, index: int, pixels: int
) -> np.ndarray:
    """One slice in colour. `masks` are the brain's and the focus's."""
    view = np.repeat(_view(grey, axis, index, pixels)[..., None], 3, axis=2)
    for mask, colour in zip(masks, (_BRAIN_COLOUR, _FOCUS_COLOUR), strict=True):
        if mask is not None:
            inside = _view(mask * np.uint8(255), axis, index, pixels) > 127
            view[inside & ~ndimage.binary_erosion(inside)] = colour
    return view


def _views(grey: np.ndarray, prepared: PreparedCase) -> list[np.ndarray]:
    views = []
    for axis, side in enumerate(grey.shape):
        index = side // 2
        if prepared.focus is not None:
            index = int(np.moveaxis(prepared.focus, axis, 0).sum(axis=(1, 2)).argmax())
        views.append(outlined(grey, (prepared.brain, prepared.focus), axis, index, _VIEW_PIXELS))
    return views


def _detail(grey: np.ndarray) -> np.ndarray:
    axial = _view(grey, 2, grey.shape[2] // 2).astype(np.float32)
    return thumbnail(axial - ndimage.gaussian_filter(axial, _OUTLINE_BLUR_PIXELS))


def find_duplicate_cases(summaries: Sequence[CaseSummary], cache: Path) -> list[tuple[int, int]]:
    """Return the index pairs of the cases that share a scan or show the same head."""
    shared_scans = look_alike_cases([summary.details for summary in summaries])
    same_heads = find_same_heads([summary.signature for summary in summaries], cache)
    return sorted({*shared_scans, *same_heads})


def look_alike_cases(details: Sequence[Mapping[str, np.ndarray]]) -> list[tuple[int, int]]:
    """The pairs of cases that share a scan."""
    owners = [index for index, by_sequence in enumerate(details) for _ in by_sequence]
    if not owners:
        return []
    crowds, near = near_copies(
        np.stack([detail for by_sequence in details for detail in by_sequence.values()])
    )
    pairs = {(owners[min(i, j)], owners[max(i, j)]) for i, j in (*near, *enumerate(crowds))}
    return sorted((one, other) for one, other in pairs if one != other)
