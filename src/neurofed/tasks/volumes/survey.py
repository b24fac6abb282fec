"""Preparing each labelled case once, to learn what it holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...datasets.cases import LabelledFile
from ...datasets.exclusions import FEW_SEQUENCES, NO_TUMOUR
from ...datasets.findings import Display
from ...datasets.survey import Survey
from ...errors import NeurofedError, listing
from ...imaging.sequences import SEQUENCES
from ...workers import read_ahead
from ..base import Source
from .cohort import case_digest, never_scanned
from .matching import LabelledCase
from .patients import merge_patients
from .settings import VolumeDataSettings
from .views import CaseSummary, find_duplicate_cases, summarise_case


def survey_cases(
    labelled: Sequence[LabelledCase], settings: VolumeDataSettings, source: Source
) -> Survey:
    """Refuse faulty cases, all at once, and leave out those with too few sequences."""
    cache, display = source.site.cache, source.display

    def look(each: LabelledCase) -> tuple[str, CaseSummary]:
        summary = summarise_case(each.case, settings.volumes, cache)
        return "" if summary.faults else case_digest(each.case.files, settings.volumes), summary

    files, digests, compared, faults, partial, unused, unusable = [], [], [], [], [], [], []
    unscanned = never_scanned([each.case for each in labelled])
    looks = zip(labelled, read_ahead(look, labelled), strict=True)
    for done, (each, (digest, summary)) in enumerate(looks, start=1):
        display.show("Preparing cases", done, len(labelled))
        name, sequences = each.case.name, len(summary.views)
        faults += [f"{name}: {fault}" for fault in (*summary.faults, *each.case.failed.values())]
        if summary.unusable:
            unusable.append(f"{name}: {summary.unusable}")
        elif sequences < (len(SEQUENCES) if settings.complete_cases_only else 1):
            unused.append(f"{name}: {summary.lacks()}")
        else:
            partial += [f"{name}: {summary.lacks(unscanned)}"] * bool(summary.lacks(unscanned))
            files.append(each.file)
            digests.append(digest)
            compared.append(replace(summary, views={}))
    if faults:
        raise NeurofedError(listing("Correct or remove these cases:", faults))
    for heading, items in (
        ("Left out, for lack of sequences:", unused),
        ("Left out, for lack of a brain or a tumour:", unusable),
        ("No case has these sequences:", unscanned),
        ("These lack a sequence, and are used without it:", partial),
    ):
        if items:
            display.note(listing(heading, items))
    source.excluded.update({FEW_SEQUENCES: len(unused), NO_TUMOUR: len(unusable)})
    if not files:
        raise NeurofedError("No labelled case can be used. `neurofed check` shows why.")
    pairs = find_duplicate_cases(compared, cache)
    files = _merge_duplicates(files, pairs, settings.group_near_copies, display)
    return Survey(files, digests, np.arange(len(files)), np.array(pairs, int).reshape(-1, 2))


def _merge_duplicates(
    files: list[LabelledFile], pairs: Sequence[tuple[int, int]], merge: bool, display: Display
) -> list[LabelledFile]:
    """Report the `pairs` that join two patient ids. If `merge` is True, give each pair one id."""
    linked = sorted({(str(files[i].patient), str(files[j].patient)) for i, j in pairs})
    if not (linked := [(first, second) for first, second in linked if first != second]):
        return files
    outcome = "counts as one patient" if merge else "is not scored if it was seen"
    descriptions = [" and ".join(pair) for pair in linked]
    display.note(listing(f"The same head under two ids, which {outcome}:", descriptions))
    first_ids = merge_patients(linked) if merge else {}
    return [replace(file, patient=first_ids.get(str(file.patient), file.patient)) for file in files]
