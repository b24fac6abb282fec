"""What a kit's guide says of the scans and the label sheet that a volume plan needs."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from itertools import cycle, islice

from ...imaging.sequences import BRAIN_MASK, SEQUENCES, TUMOUR_MASK
from ...settings.endpoint import Covariate, Words
from ...sheets import plain
from ..guide import block, bullets, joined, named, paragraph
from .covariates import AGE_COLUMNS
from .demographics import SEX_COLUMNS
from .labels import Vocabulary, for_column, read_label
from .settings import VolumeDataSettings, VolumePlan

_IDS = ("P001", "P002", "P003")
# The commonest of the words that any MGMT sheet may use.
_MGMT_WORDS = ("0", "1", "negative", "positive", "no", "yes")


def describe_cases(plan: VolumePlan) -> str:
    data = plan.data
    return joined(
        paragraph(
            f"This plan predicts `{data.label}` from 3D brain MRI. It needs each patient's scans,",
            "and one label sheet for all patients, in one data folder:",
        ),
        block(
            [
                "/path/to/data/labels.csv",
                *(f"/path/to/data/{_IDS[0]}/{sequence}.nii.gz" for sequence in SEQUENCES),
                f"/path/to/data/{_IDS[1]}/...",
            ]
        ),
        "### The scans",
        bullets(_scans(data)),
        paragraph(
            "If your scans are DICOM, this command writes the folders shown above. It finds the",
            "series at any depth and works out which sequence each one is. It does not change the",
            "export. Put the label sheet into the data folder afterwards.",
        ),
        block(["neurofed convert /path/to/dicom /path/to/data"]),
        "### The label sheet",
        "The sheet is a CSV or xlsx file with one row per patient, and these columns:",
        bullets(_columns(data)),
        "For example:",
        block(_example(data)),
        paragraph(
            "Letter case does not matter, and other columns are ignored.",
            _optional_columns(data) * (not plan.private),
            "If your sheet has other headings or words, you can map them in `site.yaml` and leave",
            "the sheet as it is. For example:",
        ),
        block(_mapping(data)),
        paragraph(
            "If your laboratory reports methylation as a percentage, add its cut-off under",
            "`labels`. With `cutoff: 10`, a value of 10 or more counts as methylated.",
        )
        * data.is_mgmt,
    )


def _scans(data: VolumeDataSettings) -> list[str]:
    items = [
        "Each patient has a folder of NIfTI files (`.nii` or `.nii.gz`), one per sequence.",
        f"The plan uses {named(SEQUENCES, 'and')}. `T1wCE` is T1-weighted with contrast.",
    ]
    mask, outline = f"`{BRAIN_MASK}.nii.gz`", f"`{TUMOUR_MASK}.nii.gz`"
    if data.complete_cases_only:
        items.append("All four sequences are required. A patient who lacks one is left out.")
    elif data.volumes.finds_tumour:
        items.append(
            "`FLAIR` is required, because the tumour is found on it. The other three are optional. "
            f"A patient without `FLAIR` is used only if you add a tumour outline as {outline}."
        )
    else:
        items.append("Each patient needs at least one of the four. Give all that you have.")
    if data.volumes.finds_tumour:
        return [
            *items,
            "Whole-head and skull-stripped scans are both accepted. They need no registration, "
            "brain mask or tumour outline.",
        ]
    head = (
        f"The scans must be skull-stripped, or have a brain mask beside them as {mask}."
        if data.volumes.skull_stripped
        else "The scans must show the whole head. Skull-stripped scans are refused."
    )
    return [*items, head, "This plan does not register the sequences, so they must be aligned."]


def _columns(data: VolumeDataSettings) -> list[str]:
    usual = {word: read_label(word) for word in _MGMT_WORDS if data.is_mgmt}
    return [
        "`id`: the name of the patient's folder.",
        f"`{data.label}`: the class. {_accepted(data.label, data.classes, data.words, usual)} If "
        "the cell is empty or says `unknown`, the patient is left out.",
        *(_covariate(name, each, data.words) for name, each in data.covariates.items()),
    ]


def _covariate(name: str, covariate: Covariate, words: Words) -> str:
    if covariate.values:
        accepted = _accepted(name, covariate.values, words, {})
        return f"`{name}`: a category. {accepted} An empty cell counts as none of these."
    return (
        f"`{name}`: a number, without its unit. The plan expects values around "
        f"{covariate.usual:g}, give or take {covariate.spread:g}. An empty cell counts as "
        f"{covariate.usual:g}."
    )


def _accepted(
    column: str, names: Sequence[str], words: Words, usual: Mapping[str, int | None]
) -> str:
    """Each word is listed under what the sheet's reader takes it for."""
    vocabulary = Vocabulary(column, names, words)
    planned = (word for each in for_column(words, column, {}).values() for word in each)
    meanings = {
        word: vocabulary.read(word) if word in vocabulary else usual[word]
        for word in (*names, *planned, *usual)
    }
    others = {
        name: [word for word, meant in meanings.items() if meant == index and word != name]
        for index, name in enumerate(names)
    }
    also = (f"For `{name}` you may also write {named(w)}." for name, w in others.items() if w)
    return " ".join([f"Write {named(names)}.", *also])


def _example(data: VolumeDataSettings) -> list[str]:
    def cells(covariate: Covariate) -> Sequence[str]:
        if covariate.values:
            return covariate.values
        assert covariate.usual is not None and covariate.spread
        return [f"{covariate.usual + n * covariate.spread:g}" for n in (0, 1)]

    columns = [_IDS, data.classes, *map(cells, data.covariates.values())]
    rows = islice(zip(*map(cycle, columns), strict=False), len(_IDS))
    csv.writer(text := io.StringIO()).writerows([["id", data.label, *data.covariates], *rows])
    return text.getvalue().splitlines()


def _optional_columns(data: VolumeDataSettings) -> str:
    used = set(map(plain, [data.label, *data.covariates]))
    optional = [
        text
        for text, headings in (
            ("`age` (in years)", AGE_COLUMNS),
            ("`sex` (`F` or `M`)", SEX_COLUMNS),
        )
        if used.isdisjoint(map(plain, headings))
    ]
    text = f"You may add {' and '.join(optional)} for the report, not for the model."
    return text * bool(optional)


def _mapping(data: VolumeDataSettings) -> list[str]:
    label, last = (json.dumps(name, ensure_ascii=False) for name in (data.label, data.classes[-1]))
    return [
        "labels:",
        '  id_column: "your id heading"',
        f'  columns: {{{label}: "your heading"}}',
        f'  words: {{{label}: {{{last}: ["your word"]}}}}',
    ]
