"""Reading a folder's images once, to learn which of them belong together."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...datasets.cases import LabelledFile, labels_of
from ...datasets.findings import Findings
from ...datasets.near_copies import first_linked, near_copies, thumbnail
from ...datasets.similar import mutual_neighbours
from ...datasets.survey import Survey
from ...errors import NeurofedError, listing
from ...grouping import grouped
from ...imaging.images import UnreadableImage, pixel_digest, read_grey, why_no_scan
from ...settings.classes import class_key
from .folders import regroup
from .settings import SliceDataSettings

_READERS = 4
NO_SCANS = "Blank images and masks, which are left out"


class Glance(NamedTuple):
    """What is kept of an image once it has been read."""

    digest: str
    thumbnail: np.ndarray
    no_scan: str


def survey(files: Sequence[LabelledFile], found: Findings, similar: bool = False) -> Survey:
    """Without blank images and masks, which go into `found`."""
    with ThreadPoolExecutor(_READERS) as pool:
        results = list(pool.map(_read, (file.path for file in files)))
    if faults := [result.message for result in results if isinstance(result, UnreadableImage)]:
        raise NeurofedError(listing("Replace or remove these unreadable images:", faults))
    seen = survey_of(files, [each for each in results if isinstance(each, Glance)], found, similar)
    if not seen.files:
        raise NeurofedError(listing("Every image is blank or a mask:", found.listed_faults()))
    return seen


def glance(grey: np.ndarray) -> Glance:
    return Glance(pixel_digest(grey), thumbnail(grey), why_no_scan(grey))


def survey_of(
    files: Sequence[LabelledFile], read: Sequence[Glance], found: Findings, similar: bool = False
) -> Survey:
    for file, each in zip(files, read, strict=True):
        if each.no_scan:
            found.faults[NO_SCANS].append(f"{file.path} is {each.no_scan}")
    files = [file for file, each in zip(files, read, strict=True) if not each.no_scan]
    read = [each for each in read if not each.no_scan]
    digests = [each.digest for each in read]
    if not files:
        return Survey([], [], np.empty(0, int), np.empty((0, 2), int))
    _, first, distinct = np.unique(digests, return_index=True, return_inverse=True)
    crowds, pairs = near_copies(np.stack([read[index].thumbnail for index in first]))
    firsts, pictures = np.unique(crowds[distinct], return_inverse=True)
    seen = Survey(files, digests, pictures, np.searchsorted(firsts, pairs))
    if similar:
        seen = replace(seen, similar=_similar(files, read, first[firsts].tolist()))
    found.faults["Near-copies in different classes"] += _mixed_groups(seen)
    return seen


def _similar(
    files: Sequence[LabelledFile], read: Sequence[Glance], distinct: Sequence[int]
) -> list[list[int]]:
    """Among the distinct images of one class that no folder gives a patient."""
    unnamed, pairs = (index for index in distinct if not files[index].patient), []
    for members in grouped(unnamed, lambda index: class_key(files[index].class_name)).values():
        thumbnails = np.stack([read[index].thumbnail for index in members])
        pairs += np.array(members)[mutual_neighbours(thumbnails)].tolist()
    return pairs


def _mixed_groups(seen: Survey) -> list[str]:
    """Neighbouring slices of one patient look alike, and can rightly differ in class."""
    files = seen.files
    links = [(i, j) for i, j in seen.look_alikes() if not (files[i].patient and files[j].patient)]
    firsts = first_linked(len(files), *np.array(links, int).reshape(-1, 2).T)
    findings = []
    for members in grouped(range(len(files)), lambda index: firsts[index]).values():
        classes = grouped((files[i] for i in members), lambda file: class_key(file.class_name))
        if len(classes) > 1:
            more = len(members) - len(classes)
            named = " and ".join(str(each[0].path) for each in classes.values())
            findings.append(named + f", with {more} more" * bool(more))
    return findings


def _read(path: Path) -> Glance | UnreadableImage:
    try:
        return glance(read_grey(path))
    except UnreadableImage as error:
        return error


def as_planned(files: Sequence[LabelledFile], settings: SliceDataSettings) -> list[LabelledFile]:
    """The images of the classes that a plan uses, under its names for them."""
    files = regroup(files, settings)
    return files if settings.split_folders else [replace(file, split=None) for file in files]


def survey_images(
    files: Sequence[LabelledFile], settings: SliceDataSettings, found: Findings
) -> Survey:
    files = as_planned(files, settings)
    # An unknown class is refused before any image is read.
    labels_of(files, settings.classes)
    seen = survey(files, found, settings.group_similar)
    if settings.most_per_class is None:
        return seen
    labels = np.array(labels_of(seen.files, settings.classes))
    # Digests are as good as a shuffle, and do not depend on names or on the seed.
    order = np.argsort(seen.digests, kind="stable")
    kept = [order[labels[order] == label][: settings.most_per_class] for label in set(labels)]
    return survey(
        [seen.files[index] for index in np.concatenate(kept).tolist()],
        Findings(),
        settings.group_similar,
    )
