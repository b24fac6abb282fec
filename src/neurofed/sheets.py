"""Spreadsheets: reading them as people save them, and writing them so that text stays text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

from .errors import NeurofedError
from .files import replacing

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")
MOST_BYTES = 200 * 2**20

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50

Row = tuple[int, dict[str, str]]


class _Record(NamedTuple):
    """One row of a sheet. For a CSV file, also the physical lines that it was parsed from."""

    cells: Sequence[str]
    lines: Sequence[str] = ()
    first_line_number: int = 0


def as_text(cell: str, guard: str = "'") -> str:
    return guard + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        csv.writer(file).writerows(
            [c if isinstance(c, int | float) else as_text(str(c)) for c in row]
            for row in chain([header], rows)
        )


class NoHeader(NeurofedError):
    """A sheet lacks the columns that were asked for."""


class SheetEncodingError(NeurofedError):
    """A CSV file is not valid in the encoding that it is read with."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause} Or state its encoding in site.yaml in the working directory, as in "
            "`labels: {encoding: cp1252}`. labels.encoding is usually cp1252 in Western Europe, "
            "cp932 in Japan, gbk in China, and utf-16 for Excel's Unicode Text."
        )
        self.cause = cause


class SeveralColumns(NeurofedError):
    """More than one column could be the one that was asked for."""


def read_sheet(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    worksheet: str | None = None,
    *,
    optional: Collection[str] = (),
    encoding: str | None = None,
    errors: str = "strict",
) -> list[Row]:
    """The filled rows below the header, with their row numbers.

    `columns` maps each field to the headings that it may go by. The header is the first row that
    has all but the optional ones, which also settles the delimiter and the worksheet. `encoding`
    (default: UTF-8 with an optional BOM) and `errors` are passed to `bytes.decode` for a CSV file.
    """
    if path.suffix.lower() in (".xls", ".ods"):
        raise NeurofedError(f"Save {path} as .xlsx or CSV.")
    _check_size(path, path.stat().st_size)
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    found: dict[str, list[Row]] = {}
    widest: list[str] = []
    tables = _worksheets(path, worksheet) if is_workbook else _delimited(path, encoding, errors)
    for name, records in tables:
        top = list(islice(records, _ROWS_ABOVE_HEADER + 1))
        delimiter = None if is_workbook else name
        below = _below_header(path, chain(top, records), columns, optional, delimiter)
        filled_rows = ([cell for cell in record.cells if cell.strip()] for record in top)
        widest = max([widest, *filled_rows], key=len)
        if below is not None:
            found[name] = below
            if delimiter:
                break
    if not found:
        needed = (names for field, names in columns.items() if field not in optional)
        wanted = "; and one of ".join(map(", ".join, needed))
        raise NoHeader(
            f"{path} has no header row with one of these columns: {wanted}. Its headings seem to "
            f"be: {shorten(', '.join(widest), 1000) or 'none'}."
        )
    if is_workbook and len(found) > 1:
        raise NeurofedError(
            f"{path} has several worksheets with those columns: {', '.join(found)}. Name one as "
            "labels.worksheet in site.yaml, or save it alone."
        )
    return next(iter(found.values()))


def plain(text: str) -> str:
    """Only the letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", text.casefold())


def _below_header(
    path: Path,
    records: Iterable[_Record],
    columns: Mapping[str, Sequence[str]],
    optional: Collection[str],
    delimiter: str | None,
) -> list[Row] | None:
    numbered = enumerate(records, start=1)
    for number, header_record in numbered:
        header = header_record.cells
        places = {
            field: [i for i, cell in enumerate(header) if plain(cell) in map(plain, names)]
            for field, names in columns.items()
        }
        if all(found or field in optional for field, found in places.items()):
            break
        if number > _ROWS_ABOVE_HEADER:
            return None
    else:
        return None
    for field, found in places.items():
        if len(found) > 1:
            raise SeveralColumns(
                f"In {path}, the {field} could be in {' or '.join(header[i] for i in found)}. "
                "Name its column in site.yaml, or rename the other."
            )
    filled, body = [], list(numbered)
    if delimiter:
        column_indices = [*chain.from_iterable(places.values())]
        _check_quotes(path, [header_record, *(r for _, r in body)], delimiter, column_indices)
    for number, (row, *_) in body:
        if delimiter and any(cell.strip() for cell in row[len(header) :]):
            raise NeurofedError(
                f"Row {number} of {path} has more cells than the header. Put a value that "
                "contains the separator, such as 12,5, in quotes."
            )
        cells = {
            field: "".join(row[i] for i in found if i < len(row)).strip()
            for field, found in places.items()
        }
        if any(cells.values()) and list(row) != list(header):
            filled.append((number, cells))
    return filled


def _check_quotes(
    path: Path, records: Sequence[_Record], delimiter: str, column_indices: Sequence[int]
) -> None:
    """Reject stray quotes that merge rows or shift the columns in `column_indices`.

    Two stray quotes form a valid multi-line cell, so syntax alone cannot reveal them. Such a cell
    contains values like those of other rows, in the same columns. `records` starts with the header.
    """
    column_count = len(records[0].cells)
    patterns = {
        index: {_get_pattern(r.cells[index]) for r in records if index < len(r.cells)} - {""}
        for index in column_indices
    }

    for cells, lines, line_number in records:
        if len(lines) > 1:
            is_stray = not _is_strict_csv(lines, delimiter) or any(
                index < len(row) and _get_pattern(row[index]) in known
                for row in _split_quoted_lines(cells, delimiter)
                if len(row) >= min(len(cells), column_count)
                for index, known in patterns.items()
            )
            location = f"spans lines {line_number} to {line_number + len(lines) - 1}"
        else:
            # The row is too short, and would be complete without its quotes.
            is_stray = len(cells) < column_count == "".join(lines).count(delimiter) + 1 and any(
                delimiter in cell for cell in cells[: max(column_indices, default=0) + 1]
            )
            location = f"is on line {line_number}"
        if is_stray:
            raise NeurofedError(
                f"In {path}, a quoted cell that {location} seems to contain other cells, so "
                'values could be read for the wrong case or column. Remove the stray quote ("). '
                "If the cell is correct, save the sheet as .xlsx."
            )


def _split_quoted_lines(cells: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    """Yield each line of a multi-line cell as a row, with empty strings outside that cell."""
    for index, cell in enumerate(cells):
        rows = [line.split(delimiter) for line in re.split(r"\r\n?|\n", cell)]
        if len(rows) > 1:
            # The text next to each quote belongs to the quoted column.
            rows[0][:1] = [""] * (index + 1)
            rows[-1][-1:] = [""] * (len(cells) - index)
            yield from rows


def _get_pattern(cell: str) -> str:
    """Return `cell` with hashes and groups of up to three digits masked, so P7 matches P12."""
    return re.sub(r"\d{1,3}", "0", re.sub(r"[\da-f]{6,}", "<hash>", cell.strip().casefold()))


def _is_strict_csv(lines: Sequence[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _decode_sheet(path: Path, encoding: str | None, errors: str) -> str:
    def create_error(line_number: int, byte: int) -> SheetEncodingError:
        return SheetEncodingError(
            f"{path} is not text in the encoding {encoding or 'UTF-8'}: line {line_number} has "
            f"the byte {byte:#04x}. Save it as CSV UTF-8."
        )

    try:
        text = path.read_bytes().decode(encoding or "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line_number = len(error.object[: error.start + 1].splitlines())
        raise create_error(line_number, error.object[error.start]) from None
    if "\0" in text:
        raise create_error(text.count("\n", 0, text.index("\0")) + 1, 0)
    return text


def _delimited(
    path: Path, encoding: str | None, errors: str
) -> Iterator[tuple[str, Iterator[_Record]]]:
    lines = io.StringIO(_decode_sheet(path, encoding, errors), newline="").readlines()

    def parse_records(delimiter: str) -> Iterator[_Record]:
        reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
        try:
            for cells in reader:
                yield _Record(cells, lines[start : reader.line_num], start + 1)
                start = reader.line_num
        except csv.Error as error:
            raise NeurofedError(
                f"{path} is not a valid CSV file: {error}. Look for a stray quote on line "
                f"{start + 1}."
            ) from None

    return ((delimiter, parse_records(delimiter)) for delimiter in _DELIMITERS)


def _worksheets(path: Path, only: str | None) -> Iterator[tuple[str, Iterator[_Record]]]:
    from zipfile import ZipFile

    from openpyxl import load_workbook

    with _reading_workbook(path):
        with ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    sheets = [s for s in book.worksheets if only is None or plain(s.title) == plain(only)]
    if not sheets:
        raise NeurofedError(f"{path} has no worksheet {only}, but: {', '.join(book.sheetnames)}.")

    def rows(sheet: Any) -> Iterator[_Record]:
        with _reading_workbook(path):
            # Some programs record a wrong extent, which would cut the sheet short.
            sheet.reset_dimensions()
            yield from (_Record([_shown(cell) for cell in row]) for row in sheet.iter_rows())

    yield from ((sheet.title, rows(sheet)) for sheet in sheets)


@contextmanager
def _reading_workbook(path: Path) -> Iterator[None]:
    try:
        yield
    except (NeurofedError, PermissionError):
        raise
    # The zip file, its compression, its XML and openpyxl each have their own errors.
    except Exception:
        raise NeurofedError(f"{path} is damaged or has a password. Save it again.") from None


def _shown(cell: Any) -> str:
    if isinstance(cell.value, int | float) and "%" in cell.number_format:
        # A sign in quotes or after a backslash is only text, and does not scale the number.
        scaled = "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format)
        return f"{cell.value * (100 if scaled else 1):.10g}%"
    return "" if cell.value is None else str(cell.value)


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise NeurofedError(f"{path} holds more than {MOST_BYTES >> 20} MiB, a sheet's limit.")
