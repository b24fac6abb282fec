"""Covariates such as age and sex, from a label sheet to a model's inputs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...errors import NeurofedError, listing
from ...settings.endpoint import Covariate, Endpoint
from ...settings.site import SheetSettings
from ...sheets import plain
from .cohort import CaseFolder
from .ids import case_key
from .labels import Vocabulary, column_rows, find_sheet, sheets_in
from .missing_values import is_missing_code, is_unknown, normalize_signs

# A number counts as at most this many spreads from the usual, so that no patient outweighs all.
FARTHEST_SPREADS = 5
# Further than this, it is in other units, or a code for "missing".
IMPOSSIBLE_SPREADS = 20
# Beyond this many spreads, a number such as 99 is more likely a code for "missing".
MAX_CODE_SPREADS = 3

AGE_COLUMNS = (
    *("age", "age years", "age at diagnosis", "age at scan years", "age at MRI", "patient age"),
    *("Alter", "âge", "edad", "età"),
)
ADULT_AGE_YEARS, MAX_AGE_YEARS = 18, 120

SEX_WORDS = {
    "male": ["m", "man", "männlich", "homme", "masculin", "masculino", "maschio"],
    "female": ["f", "w", "woman", "weiblich", "femme", "féminin", "femenino", "femmina"],
    "unknown": ["o", "u", "other", "diverse"],
}

LACKING_COVARIATES = "Cases that lack a covariate, and count as having its usual value"

# De-identified sheets write ages as >89 or 89+, and DICOM as 067Y. A grade such as 2+ is no number.
_NUMBER = re.compile(
    r"[<>≤≥~]?=?\s*([+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)(?:(?<=\d\d)\s*\+|\s*[%y])?", re.IGNORECASE
)


@dataclass
class CovariateTable:
    """What a sheet says of each covariate, by `case_key`."""

    endpoint: Endpoint
    known: dict[str, dict[str, tuple[float, ...]]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)

    def inputs(self, key: str) -> tuple[float, ...]:
        """A missing value gives zeros, which stand for the usual number and for no category."""
        return tuple(
            number
            for name, covariate in self.endpoint.covariates.items()
            for number in self.known.get(name, {}).get(key, (0.0,) * covariate.inputs)
        )

    def missing(self, key: str) -> list[str]:
        return [name for name in self.endpoint.covariates if key not in self.known.get(name, {})]

    def lacking(self, cases: Iterable[CaseFolder]) -> list[str]:
        missing = {case.name: self.missing(case.key) for case in cases}
        return [f"{name}: {', '.join(columns)}" for name, columns in missing.items() if columns]


def read_covariates(path: Path, settings: SheetSettings, endpoint: Endpoint) -> CovariateTable:
    table = CovariateTable(endpoint)
    for name, covariate in endpoint.covariates.items():
        values = covariate.values or ()
        usual = {name: SEX_WORDS} if sorted(map(str.lower, values)) == ["female", "male"] else {}
        words = Vocabulary(name, values, usual, endpoint.words, settings.words)
        known = table.known[name] = {}
        rows = column_rows(path, settings, name)
        cells = {row["value"] for _, row in rows}
        is_signed = any(
            re.match(r"-\d", normalize_signs(c)) and not is_missing_code(c) for c in cells
        )
        for number, row in rows:
            table.listed.add(case_key(row["id"]))
            try:
                inputs = _encode(row["value"], covariate, words)
                if inputs and not values:
                    _check_measurement(row["value"], name, covariate, is_signed)
                if inputs and known.setdefault(case_key(row["id"]), inputs) != inputs:
                    raise ValueError("an earlier row gives another value")
            except ValueError as fault:
                table.faults.append(f"{row['id']} (row {number}), {name}: {fault}")
        # No sex is written as a minus sign.
        if values and not usual:
            table.faults += words.list_ambiguities(cells, len(set(known.values())) == len(values))
    return table


def covariates_beside(data: Path, settings: SheetSettings, endpoint: Endpoint) -> CovariateTable:
    """For cases that are to be scored. A model without covariates needs no sheet."""
    if not endpoint.covariates:
        return CovariateTable(endpoint)
    if not (settings.sheet or sheets_in(data)):
        raise NeurofedError(
            f"This model uses {', '.join(endpoint.covariates)}. Give a sheet with those columns "
            "and `id` as --labels. An empty cell counts as the usual value."
        )
    path = settings.sheet or find_sheet(data, settings.encoding)
    table = read_covariates(path, settings, endpoint)
    if table.faults:
        raise NeurofedError(listing(f"Correct {path}:", table.faults))
    return table


def read_number(text: str) -> float:
    if not (match := _NUMBER.fullmatch(normalize_signs(text))):
        raise ValueError(f"{text} is not a number")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", match[1]):
        raise ValueError(f"the comma in {text} could mark decimals or thousands. Use a point")
    return float(match[1].replace(",", "."))


def _is_age_in_years(column: str, usual: float) -> bool:
    tokens = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower()))
    is_age = "age" in tokens or plain(column) in map(plain, AGE_COLUMNS)
    # A plan with another `usual` has standardised ages, or another unit.
    return is_age and 1 < usual <= MAX_AGE_YEARS and tokens.isdisjoint(("days", "weeks", "months"))


def _check_measurement(text: str, column: str, covariate: Covariate, is_signed: bool) -> None:
    """Raise ValueError if `text` is impossible, or probably a code for "missing".

    `is_signed` is True if the column has negative numbers other than such codes.
    """
    assert covariate.usual is not None and covariate.spread
    value, is_age = read_number(text), _is_age_in_years(column, covariate.usual)
    distance = abs(value - covariate.usual) / covariate.spread
    remedy = (
        "If it means missing, leave the cell empty, or set labels.words in site.yaml to "
        f'{{{column}: {{unknown: ["{text}"]}}}}'
    )
    if distance > IMPOSSIBLE_SPREADS:
        raise ValueError(
            f"{text} is too far from the usual {covariate.usual:g}. Check its units. {remedy}"
        )
    if is_age and not 0 <= value <= MAX_AGE_YEARS:
        raise ValueError(f"{text} is not an age from 0 to {MAX_AGE_YEARS} years. {remedy}")
    has_wrong_sign = value < 0 <= covariate.usual and not is_signed
    is_code = is_missing_code(text) and (distance >= MAX_CODE_SPREADS or has_wrong_sign)
    is_zero_age = is_age and value == 0 and covariate.usual >= ADULT_AGE_YEARS
    if is_code or (is_zero_age and not text.startswith("~")):
        raise ValueError(
            f"{text} looks like a code for a missing value. {remedy}. If it was measured, write "
            f"~{text}"
        )


def _encode(text: str, covariate: Covariate, words: Vocabulary) -> tuple[float, ...] | None:
    if covariate.values:
        if (index := words.read(text)) is None:
            return None
        count = len(covariate.values)
        return tuple((2 * (np.eye(count)[index] - 1 / count))[-covariate.inputs :].tolist())
    if text in words or is_unknown(text):
        return None
    assert covariate.usual is not None and covariate.spread
    spreads = (read_number(text) - covariate.usual) / covariate.spread
    return (float(np.clip(spreads, -FARTHEST_SPREADS, FARTHEST_SPREADS)),)
