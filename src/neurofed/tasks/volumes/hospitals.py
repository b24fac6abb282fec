"""From the hospitals in a label sheet to names that suit a certificate and a file."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from ...errors import NeurofedError, listing
from ...settings.plan import MOST_SITES
from .ids import case_key

_LONGEST_NAME = 40


def _words(hospital: str) -> str:
    """The same whatever the case, punctuation or Unicode form, and for 18 and 18.0."""
    return " ".join(re.findall(r"[^\W_]+", case_key(unicodedata.normalize("NFKC", hospital))))


def name_sites(
    cases: Sequence[str], said: Mapping[str, set[str]], column: str, note: Callable[[str], None]
) -> dict[str, str]:
    """Each case's site, given what the sheet says of it."""
    hospitals = {case: set(map(_words, said.get(case, ()))) - {""} for case in cases}
    if unclear := [case for case, values in hospitals.items() if len(values) != 1]:
        raise NeurofedError(listing(f"These cases need exactly one value of {column}:", unclear))
    distinct = sorted(set().union(*hospitals.values()))
    if len(distinct) > MOST_SITES:
        raise NeurofedError(f"{column} has {len(distinct)} values, over the limit of {MOST_SITES}.")
    names: dict[str, str] = {}
    for hospital in distinct:
        letters = unicodedata.normalize("NFKD", hospital).encode("ascii", "ignore").decode()
        stem = "-".join(letters[:_LONGEST_NAME].split())
        name = stem if stem.startswith("site") else f"site-{stem}".rstrip("-")
        while name in names.values():
            name += f"-{len(names) + 1}"
        names[hospital] = name
    if altered := [
        f"{name}: {value}"
        for value, name in names.items()
        if not name.endswith(value.replace(" ", "-"))
    ]:
        note(listing("Sites are named as follows:", altered))
    return {case: names[values.pop()] for case, values in hospitals.items()}
