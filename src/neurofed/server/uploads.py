"""A contribution on its way to the aggregator's disk. Its pieces may come in any order."""

import hashlib
import os
import threading
from pathlib import Path
from uuid import uuid4

from ..protocol.messages import PIECE


class Upload:
    """Waits on disk, so that memory does not grow with the number of sites."""

    def __init__(self, site: str, spool: Path, size: int, digest: str) -> None:
        """`digest` is what the site says that its SHA-256 is."""
        self.site, self.size, self.digest = site, size, digest
        self.path = spool / uuid4().hex
        self._spare = spool / hashlib.sha256(site.encode()).hexdigest()
        if size > PIECE and self._spare.exists():
            self._spare.rename(self.path)
        self.path.touch(0o600)
        os.truncate(self.path, size)
        self._lock, self._hash, self._hashed = threading.Lock(), hashlib.sha256(), 0
        self._early: set[int] = set()

    def add(self, offset: int, piece: bytes) -> bool:
        """Return whether it is complete. A piece that came before is ignored."""
        with self._lock:
            if offset >= self._hashed and offset not in self._early:
                self._store(offset, piece)
            return self._hashed == self.size

    def _store(self, offset: int, piece: bytes) -> None:
        try:
            file = self.path.open("r+b")
        # It was discarded while this piece was on its way.
        except FileNotFoundError:
            return
        with file:
            file.seek(offset)
            file.write(piece)
            file.flush()
            self._early.add(offset)
            while (start := self._hashed) in self._early:
                following = piece if start == offset else os.pread(file.fileno(), PIECE, start)
                self._hash.update(following)
                self._early.remove(start)
                self._hashed += len(following)

    @property
    def is_intact(self) -> bool:
        return self._hash.hexdigest() == self.digest

    def discard(self) -> None:
        """A large file is kept for the site's next one: overwriting is quicker than allocating."""
        with self._lock:
            if self._hashed > PIECE and self._hashed == self.size:
                self.path.replace(self._spare)
            self.path.unlink(missing_ok=True)
