"""Writing a command's outputs atomically, without replacing any file that it did not write.

A hidden record beside each output holds the SHA-256 of the files that were written. An existing
file is replaced only while it matches that record.
"""

import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from .errors import NeurofedError, listing
from .files import check_format, file_digest, lock, require_empty, write_json
from .unrecorded_outputs import RECOGNISERS

RECORD_FORMAT = 1
# Holds the earlier outputs that had no record, since an edit to those cannot be ruled out.
BACKUP_DIRECTORY = ".replaced"
_STAGING_PATTERN = ".neurofed-*.staging"
_LOCK_NAME = "lock"
_NOT_OURS = "was not written by this command, or has been edited"

_mutex = threading.RLock()

# The accepted SHA-256 values of each file, by its path relative to the record's directory.
Digests = dict[str, list[str]]


@dataclass(frozen=True)
class OutputSet:
    """One output file, and the files and directories that are replaced together with it."""

    path: Path
    # A key of `RECOGNISERS`. An output of one kind never replaces one of another.
    kind: str
    # Glob patterns relative to `path.parent`. A matching directory stands for its contents.
    companions: Sequence[str] = ()
    # Files that the command reads. They are refused even if they are its own earlier output.
    inputs: Sequence[Path] = ()

    @property
    def record_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.neurofed")

    def list_files(self) -> list[Path]:
        """Return the existing files of this set, with `path` first."""
        directory = self.path.parent
        matches = [match for pattern in self.companions for match in directory.glob(pattern)]
        primary = [self.path] if os.path.lexists(self.path) else []
        return primary + [file for match in sorted(matches) for file in _list_tree(match)]

    def require_replaceable(self) -> None:
        """Raise NeurofedError unless every existing file is an unedited earlier output."""
        record = self._read_record()
        if conflicts := [
            f"{file} {cause}"
            for file in self.list_files()
            if (cause := self._find_conflict(file, record))
        ]:
            raise _build_conflict_error(conflicts)

    def write_record(self) -> None:
        """Record the existing files as output, for a writer that cannot use `replace`."""
        self._write_digests(_compute_digests(self.list_files(), self.path.parent))

    @contextmanager
    def replace(self) -> Iterator[Path]:
        """Yield a directory that stands for `path.parent`, to write the new files into.

        They replace the earlier ones only if the block succeeds. A conflict raises NeurofedError
        before the block runs, or after it if the conflict arose in the meantime.
        """
        with _mutex:
            self.require_replaceable()
        with _create_staging_directory(self.path.parent) as staging_directory:
            yield staging_directory
            with _mutex:
                self._commit(staging_directory)

    def _commit(self, staging_directory: Path) -> None:
        self.require_replaceable()
        directory, old_files, record = self.path.parent, self.list_files(), self._read_record()
        new_digests = _compute_digests(_list_tree(staging_directory), staging_directory)
        require_absent({directory / name for name in new_digests}.difference(old_files))
        if record is None and old_files:
            backup_directory = directory / BACKUP_DIRECTORY / uuid4().hex[:8]
            backup_directory.mkdir(mode=0o700, parents=True)
            for file in old_files:
                _move_file(file, backup_directory / file.relative_to(directory))
        elif self.companions:
            # `path` is removed first and restored last, so it never lies beside the companions
            # of another run.
            for file in old_files:
                file.unlink()
        # The record is valid for the remaining old files too, in case the renames are interrupted.
        digests = {name: d for name, d in (record or {}).items() if (directory / name).exists()}
        for name, new in new_digests.items():
            digests[name] = [*digests.get(name, []), *new][-2:]
        self._write_digests(digests)
        for name in sorted(new_digests, key=lambda name: name == self.path.name):
            _move_file(staging_directory / name, directory / name)

    def _find_conflict(self, file: Path, record: Digests | None) -> str | None:
        if file.is_symlink():
            return "is a symbolic link"
        if not file.is_file():
            return "is not a regular file"
        if any(file.samefile(input_path) for input_path in self.inputs if input_path.exists()):
            return "is an input of this command"
        if record is None and RECOGNISERS[self.kind](file, self.path):
            return None
        if not (digests := (record or {}).get(file.relative_to(self.path.parent).as_posix())):
            return _NOT_OURS
        return None if file_digest(file).hex() in digests else "has changed since it was written"

    def _read_record(self) -> Digests | None:
        """Return None if there is no record."""
        try:
            record = json.loads(self.record_path.read_bytes())
            check_format(self.record_path, record["format"], RECORD_FORMAT)
            return dict(record["sha256"]) if record["kind"] == self.kind else {}
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            raise NeurofedError(
                f"{self.record_path} is damaged. Delete it, or choose another output path."
            ) from None

    def _write_digests(self, digests: Digests) -> None:
        record = {"format": RECORD_FORMAT, "kind": self.kind, "sha256": digests}
        # A record that a power cut loses can cause a refusal, but no loss of data.
        write_json(self.record_path, record, durable=False)


@contextmanager
def replace_output(path: Path, kind: str, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """`OutputSet.replace` for a single file. Yield the path to write it to."""
    with OutputSet(path, kind, inputs=inputs).replace() as staging_directory:
        yield staging_directory / path.name


def require_absent(paths: Iterable[Path]) -> None:
    """Raise NeurofedError if any of `paths` exists, even as a broken symbolic link."""
    if conflicts := [f"{path} {_NOT_OURS}" for path in paths if os.path.lexists(path)]:
        raise _build_conflict_error(conflicts)


def require_unused_directory(directory: Path) -> None:
    """Raise NeurofedError unless `directory` is absent, or empty but for a killed run's files."""
    _remove_stale_staging(directory)
    require_empty(directory)


@contextmanager
def create_output_directory(directory: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yield a directory whose contents move into `directory` if the block succeeds.

    `directory` must be absent or empty. It stays empty if the block fails.
    """
    require_unused_directory(directory)
    with _create_staging_directory(directory, mode) as staging_directory:
        yield staging_directory
        names = [entry.name for entry in staging_directory.iterdir()]
        require_absent(directory / name for name in names)
        try:
            for name in names:
                (staging_directory / name).rename(directory / name)
        except BaseException:
            for name in names:
                if not os.path.lexists(staging_directory / name):
                    (directory / name).rename(staging_directory / name)
            raise


@contextmanager
def _create_staging_directory(parent: Path, parent_mode: int = 0o777) -> Iterator[Path]:
    """It is inside `parent`, so that its files can be renamed without crossing file systems."""
    root, created_parent = parent / _STAGING_PATTERN.replace("*", uuid4().hex), not parent.exists()
    with _mutex:
        _remove_stale_staging(parent)
        parent.mkdir(mode=parent_mode, parents=True, exist_ok=True)
        root.mkdir(mode=0o700)
        lock_file = lock(root / _LOCK_NAME)
    try:
        (root / "files").mkdir()
        yield root / "files"
    finally:
        with _mutex:
            lock_file.close()
            shutil.rmtree(root, ignore_errors=True)
            if created_parent and not any(parent.iterdir()):
                parent.rmdir()


def _remove_stale_staging(parent: Path) -> None:
    """Remove the staging directories of killed processes, whose locks are no longer held."""
    with _mutex:
        for lock_path in parent.glob(f"{_STAGING_PATTERN}/{_LOCK_NAME}"):
            with suppress(NeurofedError, PermissionError):
                lock(lock_path).close()
                shutil.rmtree(lock_path.parent, ignore_errors=True)


def _list_tree(path: Path) -> list[Path]:
    """Return every file and symbolic link at or below `path`."""
    if path.is_symlink() or not path.is_dir():
        return [path]
    return [file for child in sorted(path.iterdir()) for file in _list_tree(child)]


def _compute_digests(files: Iterable[Path], directory: Path) -> Digests:
    """Hard links, such as the simulated sites' copies of a model, are read only once."""
    digests: Digests = {}
    by_inode: dict[tuple[int, int], str] = {}
    for file in filter(Path.is_file, files):
        status = file.stat()
        inode = status.st_dev, status.st_ino
        if status.st_nlink == 1 or inode not in by_inode:
            by_inode[inode] = file_digest(file).hex()
        digests[file.relative_to(directory).as_posix()] = [by_inode[inode]]
    return digests


def _move_file(source: Path, destination: Path) -> None:
    """Missing directories are created with mode 0700, since companions can show scans."""
    for directory in reversed(destination.parents):
        if not directory.exists():
            directory.mkdir(mode=0o700)
    source.rename(destination)


def _build_conflict_error(conflicts: Sequence[str]) -> NeurofedError:
    cause = listing("The output would replace these files:", conflicts)
    return NeurofedError(f"{cause}\nChoose another output path, or move these files away.")
