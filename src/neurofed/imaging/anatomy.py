"""From raw scans to aligned brains and their tumour, with each step checked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import NeurofedError
from .brain import brain_probability, network_grid
from .claims import read_scan, why_no_brain_mask
from .focus import find_focus
from .grids import Grid, box_around, coarsen, grid_of, largest_part, millilitres
from .head import Head, find_head
from .nifti import Volume
from .prepared import NO_BRAIN, CaseFaults, PreparedCase, read_mask
from .registration import LEAST_AGREEMENT, Reference
from .sequences import BRAIN_MASK, SEQUENCES, TUMOUR_MASK

# Finer scans are averaged down to this at once, so that only one is ever whole in memory.
FINEST_MM = 1.0
# The grid on which the tumour is sought, whatever the model's.
SEARCH_MM = 2.0
BRAIN_MILLILITRES = (400, 3200)
# A head leaves at least the corners of a scan empty. The network would find a brain in noise.
MOST_FILLED = 0.92
LEAST_FOCUS_MILLILITRES = 0.5
# The share of the tumour that a sequence must have scanned, and that an outline has in the brain.
LEAST_COVERED, LEAST_IN_BRAIN = 0.8, 0.5
MOST_OF_BRAIN = 0.5
# The median of the brain outside the tumour is scaled to this, and values end at 1.
NORMAL_BRAIN = 0.4

_SUPPLY_BRAIN = f"Check its scans, or put a correct {BRAIN_MASK}.nii.gz beside them"
_SUPPLY_OUTLINE = f"To use it, put the tumour's outline beside its scans as {TUMOUR_MASK}.nii.gz"


@dataclass(frozen=True)
class _Scan:
    volume: Volume
    head: Head
    stripped: bool
    # The file's own grid, by which a mask shows which scan it was drawn on.
    stored: Grid
    # From its own world coordinates to the reference's.
    transform: np.ndarray

    def aligned(self, volume: Volume | None = None) -> Volume:
        """The scan, or a mask that was drawn on it, in the reference's world."""
        volume = volume or self.volume
        return Volume(volume.values, self.transform @ volume.affine)


class _Unusable(Exception):
    """Holds the cause and the remedy."""


def prepare_anatomy(
    files: Mapping[str, Path], size: tuple[int, int, int], pass_over_unreadable: bool
) -> PreparedCase:
    """The reference is the first sequence that the case has, which is usually FLAIR."""
    scans, unreadable, fingerprint = _read_scans(files)
    if unreadable and not pass_over_unreadable:
        raise CaseFaults(list(unreadable.values()))
    case = PreparedCase({}, np.eye(4), unreadable, fingerprint=fingerprint)
    if not scans:
        return case
    scans, rejected = _align(scans)
    supplied = {
        name: _placed_mask(files[name], scans) for name in {BRAIN_MASK, TUMOUR_MASK} & {*files}
    }
    brain = focus = None
    try:
        brain = _checked_brain(_supplied_brain(supplied, scans) or _find_brain(scans))
        focus = _focus(scans, brain, supplied.get(TUMOUR_MASK))
    except _Unusable as cause:
        case = replace(case, unusable=str(cause))
    return _sampled(replace(case, rejected=rejected), scans, brain, focus, size)


def aligned_pair(first: Path, second: Path) -> tuple[Volume, Volume, Volume] | None:
    """Two T1 scans and their brain mask, in the first one's world. None if a step fails."""
    scans = _read_scans({"T1w": first, "T1wCE": second})[0]
    if len(scans) < 2 or len(scans := _align(scans)[0]) < 2:
        return None
    try:
        brain = _checked_brain(_find_brain({"T1w": scans["T1w"]}))
    except _Unusable:
        return None
    return scans["T1w"].volume, scans["T1wCE"].aligned(), brain


def _read_scans(files: Mapping[str, Path]) -> tuple[dict[str, _Scan], dict[str, str], str]:
    scans, unreadable, voxels = {}, {}, hashlib.sha256()
    for sequence in (name for name in SEQUENCES if name in files):
        try:
            stored = read_scan(files[sequence])
        except NeurofedError as fault:
            unreadable[sequence] = fault.message
            continue
        volume = coarsen(stored, FINEST_MM)
        if head := find_head(volume):
            voxels.update(volume.values.data)
            # Z-scored scans have tissue below their background.
            floor = min(head.background, np.percentile(head.coarse.values[head.inside], 1))
            stripped, tissue = head.is_skull_stripped(), volume.values != head.background
            volume = Volume((volume.values - np.float32(floor)) * tissue, volume.affine)
            scans[sequence] = _Scan(volume, head, stripped, grid_of(stored), np.eye(4))
    return scans, unreadable, voxels.hexdigest()


def _align(scans: Mapping[str, _Scan]) -> tuple[dict[str, _Scan], dict[str, str]]:
    (first, fixed), *others = scans.items()
    aligned, rejected, reference = {first: fixed}, {}, None
    for sequence, scan in others:
        copied = (
            n for n, s in aligned.items() if np.array_equal(s.volume.values, scan.volume.values)
        )
        if original := next(copied, None):
            rejected[sequence] = f"{sequence} is a copy of {original}"
            continue
        if _stripped_together(fixed, scan):
            aligned[sequence] = scan
            continue
        reference = reference or Reference(fixed.volume, fixed.head)
        transform, agreement = reference.register(scan.volume, scan.head)
        if agreement >= LEAST_AGREEMENT:
            aligned[sequence] = replace(scan, transform=transform)
        else:
            rejected[sequence] = f"{sequence} could not be registered to {first}"
    return aligned, rejected


def _stripped_together(one: _Scan, other: _Scan) -> bool:
    """Scans that one mask has cut out were registered before, as in the public cohorts."""
    if not (one.stripped and other.stripped and one.stored.matches(other.stored)):
        return False
    first, second = (scan.volume.values != 0 for scan in (one, other))
    return bool(np.sum(first ^ second) < 0.005 * first.sum())


def _placed_mask(path: Path, scans: Mapping[str, _Scan]) -> Volume:
    """It moves with the first scan whose grid it shares, or else lies in the reference's world."""
    drawn = read_mask(path).canonical()
    shares = coarsen(drawn, FINEST_MM)
    mask = Volume(shares.values >= 0.5, shares.affine)
    drawn_on = [scan for scan in scans.values() if scan.stored.matches(grid_of(drawn))]
    return drawn_on[0].aligned(mask) if drawn_on else mask


def _supplied_brain(supplied: Mapping[str, Volume], scans: Mapping[str, _Scan]) -> Volume | None:
    first, mask = next(iter(scans.values())), supplied.get(BRAIN_MASK)
    # A scan that is all noise shows no head to compare with.
    comparable = first.stripped or first.head.inside.mean() <= MOST_FILLED
    if mask and comparable and (cause := why_no_brain_mask(mask, first.head, first.stripped)):
        raise _Unusable(f"its {BRAIN_MASK} is implausible: {cause}. Correct or remove it")
    return mask


def _find_brain(scans: Mapping[str, _Scan]) -> Volume:
    for scan in scans.values():
        if scan.stripped:
            return scan.aligned(Volume(largest_part(scan.volume.values != 0), scan.volume.affine))
    if next(iter(scans.values())).head.inside.mean() > MOST_FILLED:
        raise _Unusable(f"{NO_BRAIN}: it shows no head with air around. {_SUPPLY_BRAIN}")
    # The second is T1w where there is one, which the network was trained on.
    used = list(scans.values())[:2]
    grid = network_grid(used[0].volume, used[0].head)
    cubes = (grid.sample(scan.aligned()).values for scan in used)
    probability = np.mean(list(map(brain_probability, cubes)), axis=0)
    return Volume(largest_part(probability > 0.5), grid.affine)


def _checked_brain(brain: Volume) -> Volume:
    least, most = BRAIN_MILLILITRES
    if not least <= (size := millilitres(brain)) <= most:
        raise _Unusable(
            f"its brain mask is implausible: it has {size:.0f} mL, and a brain has {least} to "
            f"{most}. {_SUPPLY_BRAIN}"
        )
    return brain


def _focus(scans: Mapping[str, _Scan], brain: Volume, outline: Volume | None) -> Volume:
    reference = next(iter(scans.values()))
    centre, extent = box_around(brain, reference.volume)
    grid = Grid.along(reference.volume, centre, extent, np.ceil(extent / SEARCH_MM).astype(int))
    brain, scan = grid.sample_mask(brain), grid.sample(coarsen(reference.volume, SEARCH_MM))
    if np.mean(scan.values[brain.values] > 0) < LEAST_COVERED:
        raise _Unusable(f"its brain mask is implausible: it lies off the head. {_SUPPLY_BRAIN}")
    if outline:
        inside = millilitres(Volume(grid.sample_mask(outline).values & brain.values, grid.affine))
        if inside < max(LEAST_FOCUS_MILLILITRES, LEAST_IN_BRAIN * millilitres(outline)):
            raise _Unusable(
                f"its {TUMOUR_MASK} outline is all but empty, or lies outside the brain. Correct "
                "or remove that file"
            )
        if inside > MOST_OF_BRAIN * millilitres(brain):
            raise _Unusable(
                f"its {TUMOUR_MASK} outline covers most of the brain. Correct or remove it"
            )
        return outline
    if "FLAIR" not in scans:
        raise _Unusable(f"it has no FLAIR, on which the tumour is found. {_SUPPLY_OUTLINE}")
    found = find_focus(scan.values, brain)
    if found is None or millilitres(Volume(found, grid.affine)) < LEAST_FOCUS_MILLILITRES:
        raise _Unusable(f"no tumour was found on its FLAIR. {_SUPPLY_OUTLINE}")
    return Volume(found, grid.affine)


def _sampled(
    case: PreparedCase,
    scans: Mapping[str, _Scan],
    brain: Volume | None,
    focus: Volume | None,
    size: tuple[int, int, int],
) -> PreparedCase:
    """On the model's grid, which spans the brain. Without a brain, it shows the whole head."""
    reference = next(iter(scans.values()))
    shown = brain or reference.head.cranium()
    centre, extent = box_around(shown, reference.volume)
    grid = Grid.along(reference.volume, centre, extent, size)
    inside = grid.sample_mask(shown).values
    region = np.zeros_like(inside)
    if focus:
        shares = grid.shares(focus) * inside
        # On a coarse grid, a small tumour fills half of no voxel.
        region = shares >= min(0.5, shares.max() or 1)
    volumes, rejected = {}, dict(case.rejected)
    for sequence, scan in scans.items():
        values = grid.sample(coarsen(scan.aligned(), extent / size)).values * inside
        normal = values[inside & ~region & (values > 0)]
        if not normal.size or np.count_nonzero(values[region]) < LEAST_COVERED * region.sum():
            rejected[sequence] = f"{sequence} does not cover the tumour"
        else:
            volumes[sequence] = (NORMAL_BRAIN * values / np.median(normal)).clip(0, 1).astype("f2")
    case = replace(case, volumes=volumes, affine=grid.affine, rejected=rejected)
    return replace(case, brain=inside if brain else None, focus=region if focus else None)
