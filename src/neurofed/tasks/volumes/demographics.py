"""Age and sex for the report, from the label sheet's usual columns if it has them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ...datasets.cases import Demographics
from ...datasets.findings import Findings
from ...errors import NeurofedError
from ...settings.endpoint import Endpoint
from ...settings.site import SheetSettings
from ...sheets import NoHeader, plain
from .covariates import AGE_COLUMNS, MAX_AGE_YEARS, SEX_WORDS, read_number
from .ids import case_key
from .labels import Vocabulary, column_rows, for_column
from .missing_values import is_unknown

T = TypeVar("T")

SEX_COLUMNS = ("sex", "gender", "patient sex", "Geschlecht", "sexe", "sexo", "sesso")
UNREAD = "Left out of the report's age and sex"


def read_demographics(
    path: Path, sheet: SheetSettings, endpoint: Endpoint, found: Findings
) -> dict[str, Demographics]:
    """By `case_key`. The model does not need them, so what cannot be read is only noted."""

    def column(name: str, usual: Sequence[str], read: Callable[[str], T]) -> dict[str, T]:
        # They would predict themselves.
        if plain(endpoint.label) in map(plain, usual):
            return {}
        values = {}
        try:
            rows = column_rows(path, sheet, name, usual)
        except NeurofedError as fault:
            if for_column(sheet.columns, name, "") or not isinstance(fault, NoHeader):
                found.notes[UNREAD].append(fault.message)
            return {}
        for number, row in rows:
            try:
                values[case_key(row["id"])] = read(row["value"])
            except (ValueError, NeurofedError) as fault:
                found.notes[UNREAD].append(f"{row['id']} (row {number}), {name}: {fault}")
        return values

    def is_female(text: str) -> bool | None:
        index = Vocabulary("sex", ("male", "female"), {"sex": SEX_WORDS}, sheet.words).read(text)
        return None if index is None else bool(index)

    def read_age(text: str) -> float | None:
        return None if text in Vocabulary("age", (), sheet.words) else _age(text)

    ages, sexes = column("age", AGE_COLUMNS, read_age), column("sex", SEX_COLUMNS, is_female)
    return {key: Demographics(ages.get(key), sexes.get(key)) for key in ages | sexes}


def _age(text: str) -> float | None:
    if is_unknown(text):
        return None
    if not 0 <= (years := read_number(text)) <= MAX_AGE_YEARS:
        raise ValueError(f"{text} is no age in years")
    # With its decimals, a sum of ages could be solved for who is in it.
    return float(int(years))
