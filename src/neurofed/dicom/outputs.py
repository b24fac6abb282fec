"""The volumes of earlier runs: they take part in each choice, and none is ever lost."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from ..files import remove_partial_files
from ..grouping import grouped
from ..imaging.nifti import nifti_stem
from ..imaging.sequences import BRAIN_MASK, TUMOUR_MASK, role_of
from ..outputs import require_absent
from .index import Index, Output
from .run_files import REPLACED
from .series import MASKS, Series
from .visits import Visit


class Outputs:
    """What an output folder holds."""

    def __init__(self, index: Index, out: Path) -> None:
        self._index, self.folder = index, out
        recorded = index.outputs()
        self._held = {name: each for name, each in recorded.items() if (out / name).exists()}
        self._deleted = {_case_of(name) for name in recorded.keys() - self._held.keys()}
        for name in recorded.keys() - self._held.keys():
            index.forget(name)
        self._by_fingerprint = {each.fingerprint: name for name, each in self._held.items()}
        self.kept = {each.series for each in self._held.values()}

    def volume_of(self, series: Series) -> Path | None:
        name = self._by_fingerprint.get(series.fingerprint)
        return self.folder / name if name else None

    def with_earlier(self, found: Sequence[Series], source: Path) -> list[Series]:
        """`found`, and the series of earlier exports, so that all is chosen as if it came at once.

        One that has no volume is forgotten once its own export, or a volume of its case, has lost
        something: the site has removed it on purpose.
        """
        present, earlier, forgotten = {series.id: series for series in found}, [], []
        cases = {_case_of(name) for name in self._held} - self._deleted
        for old, its_source in self._index.remembered():
            has_volume, elsewhere = bool(self.volume_of(old)), its_source != source
            if new := present.get(old.id):
                if has_volume and elsewhere and _lacks_slices(new, old):
                    new.id, new.case = f"{new.id}p", ""
                    new.fail(
                        f"an earlier export had other slices of {old}. Export it whole, or put "
                        "both parts under one folder"
                    )
                    earlier.append(old)
            elif has_volume or (elsewhere and old.case in cases):
                earlier.append(old)
            else:
                forgotten.append(old.id)
        self._index.forget_series(forgotten)
        return [*found, *earlier]

    def make_way(
        self, found: Sequence[Series], visits: Sequence[Visit], cache: bool
    ) -> list[Series]:
        """Rename or set aside each volume that is no longer wanted. Return the series to write.

        Raise NeurofedError if a volume's path holds a user's file, which a `cache` never does.
        """
        for series in found:
            if series.earlier and series.output and not self.volume_of(series):
                if series.sequence:
                    series.fail("it was in an earlier export, and not converted then")
                else:
                    series.output = ""
                    series.skip("from an earlier export")
        wanted = {series.output: series for series in found if series.output}
        if not cache:
            new_names = wanted.keys() - self._held.keys() - self._index.get_pending()
            require_absent(self.folder / name for name in sorted(new_names))
        self._set_masks_aside(found, visits)
        current = {
            name
            for name, each in self._held.items()
            if name in wanted and wanted[name].fingerprint == each.fingerprint
        }
        by_id, aside = {series.id: series for series in found}, {}
        for name in self._held.keys() - current:
            each = self._held[name]
            aside[each.fingerprint] = set_aside(self.folder / name)
            self._index.forget(name)
            if (old := by_id.get(each.series)) and not old.output:
                old.reasons.append(f"{Path(name).name} was superseded, and moved to {REPLACED}")
        due = []
        for name, series in ((n, s) for n, s in wanted.items() if n not in current):
            if (path := self.folder / name).exists():
                set_aside(path)
            remove_partial_files(path.parent)
            if series.fingerprint in aside:
                path.parent.mkdir(exist_ok=True)
                aside[series.fingerprint].rename(path)
                self.record(series)
            else:
                due.append(series)
        return due

    def record(self, series: Series) -> None:
        self._index.record(
            Output(series.output, series.traits.study, series.id, series.fingerprint)
        )

    def _set_masks_aside(self, found: Sequence[Series], visits: Sequence[Visit]) -> None:
        """A mask was drawn on the volumes that lay beside it, and goes when they do."""
        chosen = {visit[0].case: visit for visit in visits}
        for case, held in grouped(self._held.values(), lambda each: _case_of(each.name)).items():
            visit = chosen.get(case, [])
            if {each.series for each in held}.isdisjoint(series.id for series in visit):
                for path in list((self.folder / case).iterdir()):
                    if role_of(nifti_stem(path) or "", case) in (BRAIN_MASK, TUMOUR_MASK):
                        set_aside(path)
                        moved = f"{case}/{path.name} was moved to {REPLACED} with its volumes"
                        (visit or found)[0].state(MASKS, moved)


def _case_of(name: str) -> str:
    return name.partition("/")[0]


def _lacks_slices(new: Series, old: Series) -> bool:
    short = max(new.span_mm[0] - old.span_mm[0], old.span_mm[1] - new.span_mm[1])
    return bool(old.images) and new.status != "failed" and short > old.step_mm / 2


def set_aside(path: Path, keep: bool = False) -> Path:
    (path.parent / REPLACED).mkdir(exist_ok=True)
    place = path.parent / REPLACED / f"{uuid4().hex[:8]} {path.name}"
    (shutil.copy if keep else shutil.move)(path, place)
    return place
