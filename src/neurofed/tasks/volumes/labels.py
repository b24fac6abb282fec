"""Label sheets: each case's class, in a hospital's own columns and words."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...dicom.run_files import CHOICES, REPORT
from ...errors import NeurofedError
from ...settings.classes import class_key
from ...settings.endpoint import DEFAULT_ENDPOINT, MGMT, Endpoint, Words
from ...settings.site import SheetSettings
from ...sheets import SUFFIXES, NoHeader, Row, SeveralColumns, plain, read_sheet
from .ids import case_key
from .missing_values import (
    describe_ambiguous_marker,
    find_ambiguous_markers,
    is_unknown,
    normalize_signs,
)

ID_COLUMNS = (
    "BraTS21ID",
    "id",
    "case",
    "case id",
    "patient",
    "patient id",
    "subject",
    "subject id",
    "participant_id",
)
LABEL_COLUMNS = (
    *("MGMT_value", "MGMT", "MGMT status", "MGMT methylation", "MGMT qualitative"),
    *("methylation", "label"),
)

NEGATIVE_WORDS = (
    "unmethylated",
    "notmethylated",
    "nonmethylated",
    "negative",
    "neg",
    "no",
    "false",
)
_WORDS = {
    **dict.fromkeys(("methylated", "positive", "pos", "yes", "true"), 1),
    **dict.fromkeys(("hypermethylated", "methyliert", "méthylé", "metilato", "metilado"), 1),
    **dict.fromkeys(NEGATIVE_WORDS, 0),
    **dict.fromkeys(
        ("unmethyliert", "nichtmethyliert", "nonméthylé", "nonmetilato", "nometilado"), 0
    ),
}
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average", "median", "summe", "gesamt")
_NUMBER = re.compile(
    r"(?P<bound>[<>])?\s*(?P<value>\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)\s*(?P<percent>%)?"
)


@dataclass
class Labels:
    """What a label sheet says of each case."""

    # By `case_key`.
    values: dict[str, int] = field(default_factory=dict)
    # Every id in the sheet as it is written there, with or without a usable label.
    written: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def sheets_in(data: Path) -> list[Path]:
    return [
        path
        for path in sorted(data.iterdir())
        if path.suffix.lower() in SUFFIXES
        and not path.name.startswith((".", "~$"))
        and path.name not in (REPORT, CHOICES, "sample_submission.csv")
    ]


def find_sheet(data: Path, encoding: str | None = None) -> Path:
    if len(sheets := sheets_in(data)) > 1:
        # A public cohort may come with a glossary.
        sheets = [path for path in sheets if _lists_cases(path, encoding)] or sheets
    if len(sheets) != 1:
        found = ", ".join(path.name for path in sheets) or "none"
        raise NeurofedError(
            f"{data} should hold one label sheet, and has {found}. Name yours with --labels, or "
            "as labels.sheet in site.yaml."
        )
    return sheets[0]


def _lists_cases(path: Path, encoding: str | None) -> bool:
    try:
        read_sheet(path, {"id": ID_COLUMNS}, encoding=encoding)
    except NeurofedError as fault:
        return not isinstance(fault, NoHeader)
    return True


def value_key(text: str) -> str:
    """The same for every spelling of a class. A spreadsheet may have made 2.0 of 2."""
    text = normalize_signs(text).removeprefix("'")
    # A leading minus is no hyphen.
    return "-" * bool(re.match(r"-\s*\w", text)) + class_key(
        re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)
    )


class Vocabulary:
    """The words for one column's classes or values: their names, the plan's and the site's."""

    def __init__(self, column: str, names: Sequence[str], *said: Words) -> None:
        self._column, self._names = column, names
        self._known: dict[str, int | None] = {value_key(n): i for i, n in enumerate(names)}
        meanings = {**self._known, "unknown": None}
        for name, words in (
            pair for glossary in said for pair in for_column(glossary, column, {}).items()
        ):
            if value_key(name) not in meanings:
                raise NeurofedError(
                    f"The words for {column} name {name}, which is none of {', '.join(names)} or "
                    "unknown. Correct them in site.yaml or the plan."
                )
            self._known |= dict.fromkeys(map(value_key, words), meanings[value_key(name)])

    def __contains__(self, text: str) -> bool:
        return value_key(text) in self._known

    def read(self, text: str) -> int | None:
        """None for a result that is absent or undecided."""
        if text in self or is_unknown(text):
            return self._known.get(value_key(text))
        raise ValueError(
            f"{text} is none of {', '.join(self._names)}. Correct it, or say what it means under "
            f"labels.words.{self._column} in site.yaml"
        )

    def list_ambiguities(self, cells: Collection[str], has_all_classes: bool) -> list[str]:
        """Return an error for each ambiguous marker in `cells` that has no stated meaning."""
        return [
            describe_ambiguous_marker(marker, self._column, self._names[0])
            for marker in find_ambiguous_markers(cells, has_all_classes)
            if marker not in self
        ]


def for_column[T](by_column: Mapping[str, T], column: str, default: T) -> T:
    return next(
        (value for name, value in by_column.items() if plain(name) == plain(column)), default
    )


def _get_id_headings(settings: SheetSettings) -> list[str]:
    return [name for name in ID_COLUMNS if plain(name) != plain(settings.patient_column or "")]


def column_rows(
    path: Path, settings: SheetSettings, column: str, usual: Sequence[str] = ()
) -> list[Row]:
    """Each row's `id` and `value`. The site's heading for the column outranks the usual ones."""
    ids = [settings.id_column] if settings.id_column else _get_id_headings(settings)
    heading = for_column(settings.columns, column, "")
    columns = {"id": ids, "value": [heading] if heading else usual or [column]}
    read = partial(read_sheet, path, worksheet=settings.worksheet, encoding=settings.encoding)
    try:
        rows = read(columns)
    except SeveralColumns:
        # UCSF-PDGM names its cases, and gives a BraTS id as well to those that were in BraTS.
        rows = read(columns | {"id": ids[1:] or ids})
        if any(case_key(row["id"]).isdecimal() for _, row in rows):
            raise
    except NoHeader as fault:
        setting = "label_column" if column.upper() == MGMT else f"columns.{column}"
        raise NoHeader(
            f"{fault.message} Name yours in site.yaml, as labels.id_column and labels.{setting}. "
            "If their letters are wrong, save the sheet as CSV UTF-8, or set labels.encoding."
        ) from None
    return [(number, row) for number, row in rows if plain(row["id"]) not in _SUMMARY_ROWS]


def read_column(path: Path, settings: SheetSettings, heading: str) -> dict[str, set[str]]:
    """What the sheet says of each case in another column."""
    said: dict[str, set[str]] = {}
    for _, row in column_rows(path, settings, heading):
        if row["value"]:
            said.setdefault(case_key(row["id"]), set()).add(row["value"])
    return said


def read_patient_ids(path: Path, settings: SheetSettings) -> dict[str, str]:
    """Return the value of labels.patient_column by `case_key`, if that column is set."""
    if not settings.patient_column:
        return {}
    patient_ids: dict[str, str] = {}
    for key, cells in read_column(path, settings, settings.patient_column).items():
        for patient_id in {case_key(cell) for cell in cells if not is_unknown(cell)}:
            if patient_ids.setdefault(key, patient_id) != patient_id:
                raise NeurofedError(
                    f"In {path}, the case {key} has several values of {settings.patient_column}: "
                    f"{', '.join(sorted(cells))}. Correct them."
                )
    return patient_ids


def label_rows(path: Path, settings: SheetSettings, label: str) -> list[Row]:
    if label.upper() == MGMT:
        usual = [settings.label_column] if settings.label_column else LABEL_COLUMNS
        return column_rows(path, settings, label, usual)
    return column_rows(path, settings, label)


def read_labels(
    path: Path, settings: SheetSettings, endpoint: Endpoint = DEFAULT_ENDPOINT
) -> Labels:
    rows = label_rows(path, settings, endpoint.label)
    words = Vocabulary(endpoint.label, endpoint.classes, endpoint.words, settings.words)
    cutoff = settings.cutoff if endpoint.is_mgmt else None
    labels = Labels()
    said: dict[str, dict[int, int]] = {}
    for number, row in rows:
        key, where = case_key(row["id"]), f"row {number}"
        if not key:
            labels.faults.append(f"{where} has a label but no id")
            continue
        if re.fullmatch(r"\d([.,]\d+)?e\+\d+", key):
            labels.faults.append(f"{where}: the id was rounded to {row['id']}. Store ids as text")
            continue
        labels.written.setdefault(key, row["id"])
        try:
            text = row["value"]
            known = text in words or not endpoint.is_mgmt
            label = words.read(text) if known else read_label(text, cutoff)
        except ValueError as fault:
            labels.faults.append(f"{row['id']} ({where}): {fault}")
            continue
        if label is None:
            labels.left_out.append(f"{row['id']} ({where}): {text or 'empty'}")
        else:
            said.setdefault(key, {}).setdefault(label, number)
    for key, numbers in said.items():
        if len(numbers) > 1:
            each = (
                f"{endpoint.classes[label]} in row {numbers[label]}" for label in sorted(numbers)
            )
            labels.faults.append(f"{labels.written[key]} is {' and '.join(each)}")
        else:
            [labels.values[key]] = numbers
    has_all_classes = len(set().union(*said.values())) == len(endpoint.classes)
    labels.faults += words.list_ambiguities([row["value"] for _, row in rows], has_all_classes)
    numeric = [match for _, row in rows if (match := _NUMBER.fullmatch(row["value"]))]
    if cutoff and numeric and all(_value(m) <= 1 and not m["percent"] for m in numeric):
        raise NeurofedError(
            f"No number in {path} is above 1, so they do not look like percentages. Remove "
            "labels.cutoff from site.yaml, or write them with a % sign."
        )
    return labels


def read_label(text: str, cutoff: float | None = None) -> int | None:
    """1 or 0, or None for a result that is absent or undecided."""
    if match := _NUMBER.fullmatch(text):
        value = _value(match)
        if cutoff is None:
            if value in (0, 1) and not (match["bound"] or match["percent"]):
                return int(value)
            raise ValueError(
                f"{text} is not 0 or 1. For percentages, set labels.cutoff in site.yaml"
            )
        if not match["bound"] and value <= 100:
            return int(value >= cutoff)
        if match["bound"] == "<" and value <= cutoff:
            return 0
        if match["bound"] == ">" and cutoff <= value < 100:
            return 1
        raise ValueError(f"{text} cannot be set against the cut-off of {cutoff:g}%")
    if is_unknown(text):
        return None
    # A sign or a doubt carries meaning, and must not be dropped like other punctuation.
    if plain(text) in _WORDS and _is_bare(text):
        return _WORDS[plain(text)]
    raise ValueError(
        f"{text} is not a known label. Write 1 or 0, or say what it means under "
        f"labels.words.{MGMT} in site.yaml"
    )


def _is_bare(text: str) -> bool:
    return bool(re.fullmatch(r"'?\w+([\s-]+\w+)*\.?", text))


def _value(match: re.Match[str]) -> float:
    return float(match["value"].replace(",", "."))
