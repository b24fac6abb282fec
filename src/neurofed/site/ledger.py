"""What a site remembers of its runs, so that two of its sums never differ by one patient."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..datasets.cases import Case
from ..errors import NeurofedError
from ..files import check_format, write_json

LEDGER_FORMAT = 1


class Ledger:
    """`study` names the endpoint: counts of another say nothing about this one's."""

    def __init__(self, path: Path, study: str, cohort: Sequence[Case]) -> None:
        self._path, self._study = path, study
        self._kept: dict[str, Any] = {"secret": secrets.token_hex(32), "first": {}, "runs": {}}
        if not path.exists():
            self._save()
        try:
            self._kept = json.loads(path.read_text())
            check_format(path, self._kept["format"], LEDGER_FORMAT)
        except (ValueError, KeyError, TypeError):
            raise NeurofedError(f"{path} is damaged. Restore it from a backup.") from None
        patients = sorted((c.group, c.digest, c.label, c.covariates) for c in cohort)
        self.cohort = self.key(repr(patients)).hex()[:16]
        placed = sorted((c.group, c.digest, c.split, c.fold or 0) for c in cohort)
        self._cases = [self.key(repr((patients, placed))).hex()[:16], len(cohort)]

    def key(self, purpose: str) -> bytes:
        """Known to this site alone, and the same after a restart."""
        secret = bytes.fromhex(self._kept["secret"])
        return hmac.digest(secret, purpose.encode(errors="surrogateescape"), hashlib.sha256)

    def require_same_cases(self, run: str) -> None:
        if run not in self._kept["runs"]:
            self._kept["runs"][run] = self._cases
            self._save()
        if (before := self._kept["runs"][run]) != self._cases:
            raise NeurofedError(
                f"This site's data has changed since it joined this run: it had {before[1]} cases "
                f"and has {self._cases[1]}, or a scan or a label differs. Rounds on different "
                "cases cannot be compared. Put the data back, or ask the admin for a new run."
            )

    def first_companies(self, splits: Sequence[str]) -> list[str]:
        names = (f"{split} {self._study}" for split in splits)
        return sorted({self._kept["first"][name] for name in names if name in self._kept["first"]})

    def note_company(self, splits: Sequence[str], company: str) -> None:
        names = {f"{split} {self._study}": company for split in splits}
        if names.keys() - self._kept["first"].keys():
            self._kept["first"] = names | self._kept["first"]
            self._save()

    def _save(self) -> None:
        write_json(self._path, {"format": LEDGER_FORMAT, **self._kept})
