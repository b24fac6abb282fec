"""Working out an endpoint's classes and covariates from a label sheet, for a simulation."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import NeurofedError, listing
from ...settings.classes import MOST_CLASSES
from ...settings.endpoint import MGMT, MGMT_CLASSES, Endpoint
from ...settings.site import SheetSettings
from ...sheets import plain
from .covariates import read_number
from .labels import (
    LABEL_COLUMNS,
    NEGATIVE_WORDS,
    column_rows,
    for_column,
    value_key,
)
from .missing_values import (
    describe_ambiguous_marker,
    find_ambiguous_markers,
    is_missing_code,
    is_unknown,
)

# These come first, so that of two classes the finding is the one that is scored.
_BASELINE_WORDS = (*NEGATIVE_WORDS, "wt", "wildtype", "intact", "noncodel", "absent", "normal", "")


def names_mgmt(column: str) -> bool:
    return "mgmt" in plain(column) and plain(column) in map(plain, LABEL_COLUMNS)


def endpoint_settings(
    path: Path,
    sheet: SheetSettings,
    planned: Endpoint,
    label: str | None,
    covariates: Sequence[str] | None,
) -> dict[str, Any]:
    """The plan's settings for these columns. None leaves the plan's own."""
    settings: dict[str, Any] = {}
    if label and names_mgmt(label):
        settings |= {"label": MGMT, "classes": list(MGMT_CLASSES)}
    elif label and plain(label) != plain(planned.label):
        settings |= {"label": label, "classes": _classes(_values(path, sheet, label), label, path)}
    if covariates is not None:
        settings["covariates"] = {
            name: _covariate(_values(path, sheet, name), name, path) for name in covariates
        }
    return settings


def _values(path: Path, sheet: SheetSettings, column: str) -> list[str]:
    """Those that are known, in the words that the site's own stand for."""
    said = for_column(sheet.words, column, {})
    meant = {value_key(word): name for name, words in said.items() for word in words}
    cells = [row["value"] for _, row in column_rows(path, sheet, column)]
    texts = [meant.get(value_key(cell), cell) for cell in cells]
    # A lone dash means "unknown", unless it is the opposite of a plus.
    signs = {"+", "-"} if "+" in map(value_key, texts) else set()
    values = [text for text in texts if not is_unknown(text) or value_key(text) in signs]
    if len(set(map(value_key, values))) == 1 and (markers := find_ambiguous_markers(texts, False)):
        raise NeurofedError(
            f"In {path}, {describe_ambiguous_marker(markers[0], column, 'negative')}."
        )
    return values


def _categories(values: Sequence[str], column: str, path: Path) -> Counter[str]:
    """Each under its most common spelling, in a fixed order."""
    spellings: dict[str, Counter[str]] = {}
    for text in values:
        spellings.setdefault(value_key(text), Counter())[text] += 1
    if not 2 <= len(spellings) <= MOST_CLASSES:
        raise NeurofedError(
            f"The column {column} of {path} needs 2 to {MOST_CLASSES} different values, and has "
            f"{len(spellings)}."
        )

    def order(key: str) -> tuple[bool, str]:
        return plain(key) not in _BASELINE_WORDS or key == "+", re.sub(r"\d+", _padded, key)

    return Counter(
        {
            key if key.isdecimal() else written.most_common(1)[0][0]: written.total()
            for key, written in sorted(spellings.items(), key=lambda pair: order(pair[0]))
        }
    )


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(12)


def _classes(values: Sequence[str], column: str, path: Path) -> list[str]:
    counts = _categories(values, column, path)
    if lone := [name for name, count in counts.items() if count == 1]:
        heading = (
            f"These values of {column} in {path} occur only once, so they cannot be classes. "
            f"Correct them, or say what they mean under labels.words.{column} in site.yaml:"
        )
        raise NeurofedError(listing(heading, lone))
    return list(counts)


def _covariate(values: Sequence[str], column: str, path: Path) -> dict[str, Any]:
    numbers, measurements = [], []
    for text in values:
        with suppress(ValueError):
            numbers.append(read_number(text))
            if 0 <= numbers[-1] < 100 or not is_missing_code(text):
                measurements.append(numbers[-1])
    if 2 * len(numbers) <= len(values) or len(set(numbers)) < 2:
        return {"values": list(_categories(values, column, path))}
    # Frequent codes for "missing" would widen the scale until they looked like measurements.
    if len(set(measurements)) > 1:
        numbers = measurements
    # Quartiles are not thrown by a slip such as 999. Rounding keeps any patient out of the plan.
    low, middle, high = np.percentile(numbers, (25, 50, 75))
    spread = float(f"{(high - low) / 1.35 or np.std(numbers):.1g}")
    return {"usual": float(round(middle, -math.floor(math.log10(spread)))), "spread": spread}
