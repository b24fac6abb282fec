"""Choosing each case's visit, and one series for each sequence."""

from collections.abc import Collection, Sequence
from itertools import combinations

from ..errors import NeurofedError
from ..grouping import grouped
from ..imaging.sequences import SEQUENCES, file_name, role_of
from .choices import SKIP, Choices
from .run_files import CHOICES
from .series import RIVALS, RULED_OUT, UNNAMED, VISITS, Series
from .visits import Visit, different_people, tangled, visits_of

WHOLE_BRAIN_MM = 110.0


def choose_visits(found: Sequence[Series], choices: Choices, kept: Collection[str]) -> list[Visit]:
    """One for each case. `kept` are the series that have a volume from an earlier run.

    A failed series still takes part, so that a damaged file cannot change which is chosen.
    """
    for series in found:
        _apply(choices.uses.get(series.id), series)
    candidates = (s for s in found if s.case and s.status != "skipped")
    visits = [v for case in grouped(candidates, lambda s: s.case).values() for v in visits_of(case)]
    for visit in visits:
        for name in {choices.cases[s.id] for s in visit if s.id in choices.cases}:
            for series in visit:
                series.case, series.placed = file_name(name), True
    chosen = (_choose_visit(case, kept) for case in grouped(visits, lambda v: v[0].case).values())
    return [visit for visit in chosen if visit]


def _apply(use: str | None, series: Series) -> None:
    if use == SKIP:
        series.skip(f"set to skip in {CHOICES}")
    elif use:
        series.name_as(use)
        series.pinned, series.shown = True, {}
        if series.status == "skipped":
            series.fail(f"chosen in {CHOICES}, but {series.reasons[0]}")


def _choose_visit(visits: list[Visit], kept: Collection[str]) -> Visit:
    visits = _joined(visits)
    pinned = [visit for visit in visits if any(series.pinned for series in visit)]
    if len(pinned) > 1:
        raise NeurofedError(
            f"{CHOICES} takes series from two studies of {visits[0][0].case}. Keep to one."
        )
    if not pinned and (question := _whose(visits)):
        # Volumes that are there already belong to one person, and stay.
        staying = next((v for v in visits if any(series.id in kept for series in v)), [])
        for visit in (each for each in visits if each is not staying):
            for series in visit:
                series.pass_over(f"see {visit[0].id}")
            visit[0].status = "converted"
            visit[0].ask(question)
        return staying

    def rank(visit: Visit) -> tuple[object, ...]:
        sequences, traits = _sequences(visit), visit[0].traits
        usable = "FLAIR" in sequences or len(sequences) > 1
        when = traits.date or "undated", traits.study_time
        new = not any(series.id in kept for series in visit)
        return not usable, not sequences, when, -len(sequences), new, min(s.id for s in visit)

    best = pinned[0] if pinned else min(visits, key=rank)
    date = best[0].traits.date
    why = f"set in {CHOICES}" if pinned else "the earliest usable one"
    for visit in (each for each in visits if each is not best):
        question = "" if pinned else _why_it_may_come_first(visit, best)
        asked = next((s for s in visit if s.sequence or (s.doubt and not s.elsewhere)), None)
        for series in visit:
            series.other_visit = True
            if series is asked and question:
                series.ask(question)
            else:
                series.pass_over(f"from another study; used the one of {date or 'no date'}: {why}")
    if len(visits) > 1:
        best[0].state(
            VISITS, f"its study, of {date or 'no date'}, was chosen from {len(visits)}: {why}"
        )
    return best


def _joined(visits: list[Visit]) -> list[Visit]:
    """A site may take series from studies that no date tells apart."""
    pinned = [visit for visit in visits if any(series.pinned for series in visit)]
    if len({visit[0].traits.date for visit in pinned} - {""}) > 1 or len(pinned) < 2:
        return visits
    others = [visit for visit in visits if not any(visit is each for each in pinned)]
    return [[series for visit in pinned for series in visit], *others]


def _sequences(visit: Visit) -> set[str]:
    return {series.role for series in visit if series.role}


def _whose(visits: Sequence[Visit]) -> str:
    """A question, if the case may hold more than one person."""
    for one, other in combinations(visits, 2):
        differ = any(different_people(a.traits, b.traits) for a in one for b in other)
        if differ and not (one[0].placed and other[0].placed):
            return (
                "two people seem to share this id: names, dates of birth, sex or age differ. "
                "Under `case`, give each visit its patient's id"
            )
    if any(map(tangled, visits)):
        return (
            "its folder seems to mix two people or visits, and no tag tells them apart. Give each "
            "a folder, or set use_as for one person's series"
        )
    return ""


def _why_it_may_come_first(visit: Visit, best: Visit) -> str:
    date, chosen = visit[0].traits.date, best[0].traits.date
    if not (date and chosen) and _sequences(visit):
        return "another study, and a date is missing. Set use_as for the series to be used"
    unnamed = any(s.doubt and s.head_sized and not s.elsewhere for s in visit)
    if unnamed and date < chosen:
        return "an earlier study, whose series could not be named. Set use_as, or skip them"
    return ""


def choose_series(visit: Visit) -> None:
    """Give an output to each series that is to be converted, and skip the rest."""
    for sequence in SEQUENCES:
        if rivals := [s for s in visit if s.role == sequence and s.status != "skipped"]:
            _choose_among(rivals)
    lacking = set(SEQUENCES) - _sequences(visit)
    taken: set[str] = set()
    for series in sorted(visit, key=lambda series: series.id):
        if series.doubt and series.status == "converted":
            if lacking and series.head_sized:
                series.ask(f"{series.doubt}. Is it {' or '.join(sorted(lacking))}?")
            else:
                series.shown[UNNAMED] = series.doubt
        elif series.unfit_for in lacking and series.status == "converted":
            series.shown[RULED_OUT] = series.reasons[-1]
        if series.status in ("converted", "unclear"):
            traits = series.traits
            name = series.role or file_name(traits.description or f"series {traits.number}")
            # An unknown series must not be taken for a sequence or a mask later on.
            if not series.sequence and (role_of(name, series.case) or name.lower() in taken):
                name = f"{name} {series.id}"
            taken.add(name.lower())
            series.output = f"{series.case}/{name}.nii.gz"


def _choose_among(rivals: Sequence[Series]) -> None:
    pinned = [series.id for series in rivals if series.pinned]
    if len(pinned) > 1:
        raise NeurofedError(f"{CHOICES} uses both {' and '.join(pinned)} as {rivals[0].role}.")

    def rank(series: Series) -> tuple[object, ...]:
        whole = series.depth_mm >= WHOLE_BRAIN_MM or not series.images
        latest = series.traits.number.zfill(12), series.id
        return series.pinned, whole, series.original, series.described, series.images, latest

    best = max(rivals, key=rank)
    why = "whole brain first, then original, named in its description, most slices, and latest"
    why = f"set in {CHOICES}" if pinned else why
    for series in rivals:
        if series is not best:
            series.pass_over(f"another candidate for {best.role}; used {best.id}: {why}")
        elif len(rivals) > 1:
            series.state(RIVALS, f"chosen from {len(rivals)} candidates for {best.role}: {why}")
