"""Telling a missing value in a label sheet from a negative result or a measurement."""

import re
import unicodedata
from collections.abc import Collection

from ...sheets import plain

_UNKNOWN_WORDS = (
    *("na", "nan", "null", "unknown", "pending", "notdone", "nottested", "notavailable"),
    *("indeterminate", "equivocal", "inconclusive", "missing", "nd", "notapplicable"),
    *("notdetermined", "notassessed", "insufficient", "failed", "invalid", "borderline"),
)
# Hyphens, dashes and minus signs.
_DASH = re.compile("[\u2010-\u2015\u2212\u2796]")
# Other symbols, such as a cross or a bracketed minus, state a result. Excel may prefix a quote.
_MISSING_SYMBOLS = re.compile(r"'?[-?./_*±\s]*")
_MISSING_CODE = re.compile(r"(-1|-88|-77|-9[78]|-?(9+|9{2,}[78]|8{3,}|7{3,}))([.,]0+)?")


def normalize_signs(text: str) -> str:
    """Return `text` with ASCII plus and minus signs."""
    return _DASH.sub("-", unicodedata.normalize("NFKC", text))


def is_unknown(text: str) -> bool:
    text = normalize_signs(text)
    return bool(_MISSING_SYMBOLS.fullmatch(text)) or (
        plain(text) in _UNKNOWN_WORDS and "+" not in text
    )


def find_ambiguous_markers(cells: Collection[str], has_all_classes: bool) -> list[str]:
    """Return the values among a column's `cells` that could mean either negative or missing.

    A dash is also a minus sign, and ND is also "not detected". They count as missing only if
    the column names all its classes otherwise, and writes no result as a sign.
    """
    normalized = {cell: normalize_signs(cell) for cell in cells}
    if has_all_classes and not any(re.search(r"\+|\(\s*-\s*\)", t) for t in normalized.values()):
        return []
    return sorted(
        cell
        for cell, text in normalized.items()
        if re.fullmatch(r"'?[-\s]+", text) or plain(text) == "nd"
    )


def describe_ambiguous_marker(marker: str, column: str, negative_class: str) -> str:
    return (
        f'"{marker}" in the column {column} is ambiguous: it could mean a negative result or a '
        "missing one. Replace it, or say which under labels.words in site.yaml, as "
        f'{{{column}: {{{negative_class}: ["{marker}"]}}}} or '
        f'{{{column}: {{unknown: ["{marker}"]}}}}'
    )


def is_missing_code(text: str) -> bool:
    """Return True for a number that registries use for "missing", such as -1, -99 or 999."""
    return bool(_MISSING_CODE.fullmatch(normalize_signs(text)))
