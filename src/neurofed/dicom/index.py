"""What is known of a source's files and of the volumes made from them, kept on disk.

It lets a rerun skip unchanged files, and keeps memory from growing with the number of files.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..errors import NeurofedError
from ..files import check_format, walk
from ..imaging.sequences import SEQUENCES
from ..workers import run_jobs
from .headers import Frame, Header, read_headers
from .series import Series
from .traits import Traits

INDEX_FORMAT = 2
_FILES_A_JOB = 750
_SCHEMA = """
PRAGMA cache_size = -512;
CREATE TABLE IF NOT EXISTS headers (
    path BLOB PRIMARY KEY, folder BLOB, stamp TEXT, seen INT, series TEXT, traits TEXT, rest TEXT,
    regrouped TEXT);
CREATE INDEX IF NOT EXISTS headers_by_series ON headers (series);
CREATE INDEX IF NOT EXISTS headers_by_folder ON headers (folder);
CREATE INDEX IF NOT EXISTS headers_regrouped ON headers (regrouped) WHERE regrouped IS NOT NULL;
CREATE TABLE IF NOT EXISTS outputs (
    name TEXT PRIMARY KEY, study TEXT, series TEXT, fingerprint TEXT);
CREATE TABLE IF NOT EXISTS pending (name TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS remembered (series TEXT PRIMARY KEY, source BLOB, facts TEXT);
CREATE TABLE IF NOT EXISTS enhancement (pair TEXT PRIMARY KEY, gained REAL, lost REAL);
"""
# The fields of a series that are found in its files, and not decided.
_FACTS = (
    *("id", "fingerprint", "folder", "traits", "images", "step_mm", "width_mm", "span_mm"),
    *("echo_time", "time", "case", "laid_out", "shares_folder"),
)
# Values of `series` for files that belong to none. NULL means not read yet.
_NOT_DICOM, _UNPLACED = "", "?"

Row = tuple[str, str, str, bytes]


class File(NamedTuple):
    """One file of an export."""

    path: str
    header: Header
    # Its size and time.
    stamp: str


class Output(NamedTuple):
    """A file that `convert` has written, and the series that it came from."""

    # The path below the output folder.
    name: str
    study: str
    series: str
    fingerprint: str


class Index:
    """The headers of an export and the files made from it, kept in SQLite."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        check_format(path, version or INDEX_FORMAT, INDEX_FORMAT)
        self._db.executescript(_SCHEMA)
        if version == 1:
            self._from_format_1()
        self._db.execute(f"PRAGMA user_version = {INDEX_FORMAT}")
        self._db.commit()

    def _from_format_1(self) -> None:
        """It had fewer tags, so headers are read again. Of earlier volumes it knew the study."""
        for output in self.outputs().values():
            case, _, file = output.name.partition("/")
            name = file.removesuffix(".nii.gz")
            query = "SELECT traits FROM files WHERE series = ? LIMIT 1"
            row = self._db.execute(query, (output.series,)).fetchone()
            traits = Traits(
                study=output.study,
                date=json.loads(row[0])[3][:8] if row else "",
                description=unquote(name),
                modality="MR" if name in SEQUENCES else "OT",
            )
            known = Series(output.series, output.fingerprint, traits=traits, case=case)
            self.remember([known], Path())
        self._db.execute("DROP TABLE files")

    def close(self) -> None:
        self._db.close()

    def scan(self, source: Path, jobs: int | None, progress: Callable[[int, int], None]) -> None:
        """Bring the index into line with `source`, reading only new, changed or damaged files."""
        db = self._db
        db.execute("UPDATE headers SET seen = 0, regrouped = NULL")
        db.executemany(
            """INSERT INTO headers (path, folder, stamp, seen) VALUES (?, ?, ?, 1)
            ON CONFLICT (path) DO UPDATE SET seen = 1, stamp = excluded.stamp,
                series = CASE WHEN stamp = excluded.stamp AND series != '?' THEN series END""",
            map(_listed, walk(source.resolve())),
        )
        db.execute("DELETE FROM headers WHERE NOT seen")
        total = db.execute("SELECT count(*) FROM headers WHERE series IS NULL").fetchone()[0]
        done = 0
        for paths, rows in run_jobs(self._unread(), jobs):
            if isinstance(rows, NeurofedError):
                failed = Header(None, [], 0, f"cannot be read: {rows.message}")
                rows = [_row(path, failed) for path in paths]
            db.executemany(
                "UPDATE headers SET series = ?, traits = ?, rest = ? WHERE path = ?", rows
            )
            done += len(paths)
            progress(done, total)
        db.commit()

    def _unread(self) -> Iterator[tuple[list[bytes], Callable[[], list[Row]]]]:
        query = "SELECT rowid, path FROM headers WHERE series IS NULL AND rowid > ? ORDER BY rowid"
        last = 0
        while batch := self._db.execute(f"{query} LIMIT {_FILES_A_JOB}", (last,)).fetchall():
            last, paths = batch[-1][0], [path for _, path in batch]
            yield paths, partial(_read_rows, paths)

    def series(self) -> dict[str, list[bytes]]:
        """Every series, with the files that are too damaged to name theirs.

        Such a file is put with the series of its folder, if there is just one. Otherwise it is
        listed under a name of its own.
        """
        db = self._db
        named = "SELECT DISTINCT series FROM headers WHERE length(series) > 1"
        found: dict[str, list[bytes]] = {series: [] for (series,) in db.execute(named)}
        unplaced = "SELECT path, folder, traits FROM headers WHERE series = ?"
        for path, folder, traits in db.execute(unplaced, (_UNPLACED,)).fetchall():
            claimed = _series_id(path, _parse_traits(traits))
            beside = db.execute(f"{named} AND folder = ? LIMIT 2", (folder,)).fetchall()
            owner = beside[0][0] if claimed not in found and len(beside) == 1 else claimed
            found.setdefault(owner, []).append(path)
        return found

    def files(self, series: str, damaged: Sequence[bytes] = ()) -> list[File]:
        query = "SELECT path, stamp, traits, rest FROM headers WHERE"
        belongs = "(series = ?1 AND regrouped IS NULL) OR regrouped = ?1"
        rows = sorted(self._db.execute(f"{query} {belongs}", (series,)))
        rows += [self._db.execute(f"{query} path = ?", (path,)).fetchone() for path in damaged]
        files = []
        for path, stamp, traits, rest in rows:
            frames, offset, fault = json.loads(rest)
            header = Header(_parse_traits(traits), [Frame(*f) for f in frames], offset, fault)
            files.append(File(os.fsdecode(path), header, stamp))
        return files

    def regroup(self, files: Sequence[File], series: str) -> None:
        """For this run, these files are a series of that id, whatever their UIDs say."""
        rows = ((series, os.fsencode(file.path)) for file in files)
        self._db.executemany("UPDATE headers SET regrouped = ? WHERE path = ?", rows)

    def other_files(self) -> Iterator[str]:
        rows = self._db.execute("SELECT path FROM headers WHERE series = ?", (_NOT_DICOM,))
        return (os.fsdecode(path) for (path,) in rows)

    def remember(self, found: Sequence[Series], source: Path) -> None:
        rows = (
            (s.id, bytes(source), json.dumps({name: getattr(s, name) for name in _FACTS}))
            for s in found
        )
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO remembered VALUES (?, ?, ?)", rows)

    def remembered(self) -> Iterator[tuple[Series, Path]]:
        """The series of earlier runs, each with the folder that was being converted."""
        for source, text in self._db.execute("SELECT source, facts FROM remembered").fetchall():
            facts = json.loads(text)
            facts["traits"] = Traits(*facts["traits"])
            yield Series(**facts, earlier=True), Path(os.fsdecode(source))

    def forget_series(self, ids: Sequence[str]) -> None:
        with self._db:
            self._db.executemany("DELETE FROM remembered WHERE series = ?", zip(ids))

    def enhancement(self, first: Series, later: Series) -> tuple[float, float] | None:
        query = "SELECT gained, lost FROM enhancement WHERE pair = ?"
        return self._db.execute(query, (first.fingerprint + later.fingerprint,)).fetchone()

    def record_enhancement(self, first: Series, later: Series, change: tuple[float, float]) -> None:
        with self._db:
            row = first.fingerprint + later.fingerprint, *change
            self._db.execute("INSERT OR REPLACE INTO enhancement VALUES (?, ?, ?)", row)

    def outputs(self) -> dict[str, Output]:
        return {row[0]: Output(*row) for row in self._db.execute("SELECT * FROM outputs")}

    def record(self, output: Output) -> None:
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?)", output)
            self._db.execute("DELETE FROM pending WHERE name = ?", (output.name,))

    def get_pending(self) -> set[str]:
        """Return the outputs that an interrupted run may have written without recording them."""
        return {name for (name,) in self._db.execute("SELECT name FROM pending")}

    def set_pending(self, names: Sequence[str]) -> None:
        if self.get_pending() == set(names):
            return
        with self._db:
            self._db.execute("DELETE FROM pending")
            self._db.executemany("INSERT INTO pending VALUES (?)", zip(names))

    def forget(self, name: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM outputs WHERE name = ?", (name,))


def _listed(path: str) -> tuple[bytes, bytes, str]:
    encoded, stamp = os.fsencode(path), ""
    # A broken link is reported when it is read.
    with suppress(OSError):
        status = os.stat(encoded)  # noqa: PTH116 (a Path for each file is too slow)
        stamp = f"{status.st_size} {status.st_mtime_ns}"
    return encoded, encoded.rpartition(b"/")[0], stamp


def _read_rows(paths: list[bytes]) -> list[Row]:
    return list(map(_row, paths, read_headers(list(map(os.fsdecode, paths)))))


def _row(path: bytes, header: Header | None) -> Row:
    if header is None:
        return _NOT_DICOM, "", "", path
    series = _UNPLACED if header.fault else _series_id(path, header.traits)
    return series, _traits_text(header.traits), json.dumps(header[1:]), path


@lru_cache(maxsize=64)
def _traits_text(traits: Traits | None) -> str:
    return json.dumps(traits)


def series_id(identity: object) -> str:
    """Short enough to type, and with a letter first so that a spreadsheet leaves it alone."""
    return "s" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def _series_id(path: bytes, traits: Traits | None) -> str:
    if traits is None:
        identity: object = path
    else:
        folder = path.rpartition(b"/")[0]
        # Anonymisers drop or reuse UIDs, so a sequence's own folder also marks out a series.
        own_folder = not traits.series or folder.rpartition(b"/")[2].decode("latin-1") in SEQUENCES
        place = folder.split(b"/")[-2:] if own_folder else None
        identity = (traits.written_id, traits.study, traits.series or traits.number, place)
    return series_id(identity)


@lru_cache(maxsize=64)
def _parse_traits(text: str) -> Traits | None:
    values = json.loads(text)
    return values and Traits(*values)
