"""The file in which a site overrides a choice, and answers a question."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import NeurofedError, listing
from ..imaging.sequences import SEQUENCES, role_of
from ..sheets import Row, SheetEncodingError, read_sheet, write_sheet
from .outputs import set_aside
from .series import Series

SKIP = "skip"
_NEEDED, _OPTIONAL = ("series", "use_as"), ("case", "question")


@dataclass
class Choices:
    """What a site has set, by series."""

    # A sequence, or SKIP.
    uses: dict[str, str] = field(default_factory=dict)
    # The case that the series' whole visit belongs to.
    cases: dict[str, str] = field(default_factory=dict)


def read_choices(paths: Sequence[Path], known: Collection[str]) -> Choices:
    """A later file outranks an earlier one."""
    choices = Choices()
    for path in paths:
        uses: dict[str, str] = {}
        faults = []
        for number, row in _rows(path):
            series, use = row["series"].lower(), role_of(row["use_as"]) or row["use_as"].lower()
            # The series of a question may since have been removed.
            if not (use or row["case"]) or (row["question"] and series not in known):
                continue
            if series not in known:
                faults.append(f"row {number}: there is no series {row['series']}")
            elif use not in (*SEQUENCES, SKIP, ""):
                faults.append(f"row {number}: use_as should be {', '.join(SEQUENCES)} or {SKIP}")
            elif use and uses.setdefault(series, use) != use:
                faults.append(f"row {number}: {series} is given two uses")
            elif row["case"]:
                choices.cases[series] = row["case"]
        if faults:
            raise NeurofedError(listing(f"Correct {path}:", faults))
        choices.uses |= uses
    return choices


def write_questions(path: Path, unclear: Sequence[Series]) -> None:
    """Add a row for each new question. The file as the site left it is kept aside."""
    rows = [row for _, row in _rows(path)]
    listed = {row["series"].lower() for row in rows}
    new = [(s.id, "", "", _format_question(s)) for s in unclear if s.id not in listed]
    if new and path.exists():
        set_aside(path, keep=True)
    if new or not path.exists():
        columns = (*_NEEDED, *_OPTIONAL)
        write_sheet(path, columns, [*([row[name] for name in columns] for row in rows), *new])


def _format_question(series: Series) -> str:
    """Escape the non-UTF-8 bytes of a directory name, which `_rows` would reject."""
    question = f"{series.case}, {series}: {series.reasons[0]}"
    return question.encode(errors="backslashreplace").decode()


def _rows(path: Path) -> list[Row]:
    columns = {name: [name] for name in (*_NEEDED, *_OPTIONAL)}
    try:
        return read_sheet(path, columns, optional=_OPTIONAL) if path.exists() else []
    except SheetEncodingError as error:
        # `write_questions` rewrites this file as UTF-8, so labels.encoding does not apply to it.
        raise NeurofedError(error.cause) from None
