"""Telling which of a visit's T1 scans came before contrast, and which after."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .series import INFERRED, Series
from .traits import to_number

# Two T1 scans, the earlier first.
Pair = tuple[Series, Series]

LEAST_MILLILITRES = 0.6
# How many times as much must have become bright as has become dark.
LEAST_RATIO, SURE_RATIO = 3, 10
# As a DICOM time, HHMMSS.
_HALF_A_DAY = 120_000


class Enhancement(NamedTuple):
    """Millilitres of the brain that are bright only in the second scan, and only in the first."""

    gained: float
    lost: float

    def reversed(self) -> "Enhancement":
        return Enhancement(self.lost, self.gained)

    def shows_contrast(self) -> bool:
        return self.gained >= max(LEAST_MILLILITRES, LEAST_RATIO * self.lost)

    def leaves_no_doubt(self) -> bool:
        return self.gained >= max(LEAST_MILLILITRES, SURE_RATIO * self.lost)


def _order(visit: Sequence[Series]) -> tuple[Callable[[Series], tuple[float, float]], bool]:
    """A key for the order of scanning, and whether it rests on the scanner's clock."""
    times = {series.id: to_number(series.time.replace(":", "")) for series in visit}
    clocked = all(times.values()) and len(set(times.values())) > 1
    past_midnight = max(times.values()) - min(times.values()) > _HALF_A_DAY

    def key(series: Series) -> tuple[float, float]:
        time = times[series.id] + 2 * _HALF_A_DAY * (
            past_midnight and times[series.id] < _HALF_A_DAY
        )
        return time * clocked, to_number(series.traits.number)

    return key, clocked


class T1Scans:
    """A visit's T1 scans. Names decide first, then tags, and then order and pixels together."""

    def __init__(self, visit: Sequence[Series]) -> None:
        named = [series for series in visit if series.sequence]
        self._key, self._clocked = _order(named or visit)
        named.sort(key=lambda series: (self._key(series), series.id))
        self._all = [series for series in named if series.sequence == "T1w"]
        tagged = [series for series in named if series.traits.contrast]
        # Some scanners write the agent into every series of the visit.
        self._copied = len(tagged) == len(named) > 1 or any(s.contrast is False for s in tagged)
        for series in () if self._copied else named:
            series.contrast = series.traits.contrast if series.contrast is None else series.contrast
        self._given = next((series for series in named if series.contrast), None)
        self._before, self._after, unmarked = (
            [series for series in self._all if series.contrast is state]
            for state in (False, True, None)
        )
        # A reformatted copy tells no more than its original.
        self._unmarked = [series for series in unmarked if series.original] or unmarked
        if not self._copied and any(series.traits.contrast for series in self._after):
            # This scanner tags contrast, so what comes earlier and has no tag is without it.
            self._before += [series for series in unmarked if not self._follows_contrast(series)]

    def pairs(self) -> list[Pair]:
        """Those whose pixels must be compared."""
        if not self._unmarked:
            return []
        first = (self._before or self._unmarked)[0]
        if self._after:
            doubtful = not self._before and self._follows_contrast(first)
            return [(first, self._after[0])] * doubtful
        later = (s for s in self._unmarked if s is not first and self._key(s) >= self._key(first))
        return [(first, series) for series in later]

    def settle(self, measured: Mapping[tuple[str, str], tuple[float, float]]) -> None:
        """Give each scan its sequence, pass it over, or ask."""
        shown = [(a, b, Enhancement(*measured.get((a.id, b.id), (0, 0)))) for a, b in self.pairs()]
        for first, later, change in shown:
            if change.shows_contrast():
                self._infer(first, False, f"{later} shows contrast, and this does not")
                self._infer(later, True, f"it shows contrast, and {first} does not")
            elif first.contrast is None and self._may_be_swapped(first, later, change):
                self._infer(first, True, f"it shows contrast, and {later} does not")
                self._infer(later, False, f"{first} shows contrast, and this does not")
        if self._unmarked and not self._before:
            self._settle_first(self._unmarked[0], [change for _, _, change in shown])
        for series in self._all:
            compared = any(series is later for _, later, _ in shown)
            if series.contrast is None and compared and not self._after:
                series.ask("a second T1 with no clear sign of contrast. Is it T1wCE?")
            if series.contrast is None and not any(series is each for each in self._before):
                if series.status == "converted":
                    series.skip("another T1, of which nothing says whether it had contrast")
                series.sequence = None

    def _follows_contrast(self, series: Series) -> bool:
        return self._given is not None and self._key(series) > self._key(self._given)

    def _may_be_swapped(self, first: Series, later: Series, change: Enhancement) -> bool:
        """Series numbers can be redrawn, so clear pixels outrank them. Nothing outranks a clock."""
        if self._key(first) == self._key(later):
            return change.reversed().shows_contrast()
        return not (self._clocked or self._after) and change.reversed().leaves_no_doubt()

    def _infer(self, series: Series, contrast: bool, evidence: str) -> None:
        if series.contrast is None:
            series.contrast = contrast
            (self._after if contrast else self._before).append(series)
            series.state(INFERRED, f"named {'T1wCE' if contrast else 'T1w'}: {evidence}")

    def _settle_first(self, first: Series, changes: Sequence[Enhancement]) -> None:
        if first.contrast is not None:
            return
        if self._follows_contrast(first):
            first.ask(f"a T1 that was scanned after {self._given}. Is it T1w or T1wCE?")
        elif any(change.reversed().shows_contrast() for change in changes):
            first.ask("the first T1, but it seems to show contrast. Is it T1w or T1wCE?")
        elif self._copied and len(self._all) == 1:
            first.ask("the only T1, and every series records an agent. Is it T1w or T1wCE?")
        elif len(self._unmarked) > 1:
            self._infer(first, False, "it is the first T1")
        else:
            first.contrast = False
