"""Which of one patient's series were scanned together.

Study UIDs alone do not tell: anonymisers blank them, repeat them, and draw one for each series.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations

from ..grouping import grouped
from .series import Series
from .traits import Traits

Visit = list[Series]

# So many undated studies of one series each, side by side, are one visit that was taken apart.
FEWEST_SCATTERED = 3


def different_people(one: Traits, other: Traits) -> bool:
    def differ(name: str) -> bool:
        first, second = getattr(one, name), getattr(other, name)
        return bool(first and second and first != second)

    # A name can change, or be spelt another way.
    renamed = one.exact_birth and one.birth == other.birth
    return (
        any(map(differ, ("issuer", "birth", "sex")))
        or (differ("name") and not renamed)
        or (differ("age") and bool(one.date) and one.date == other.date)
    )


def home_of(series: Series) -> tuple[str, ...]:
    """The folder that holds it and its fellows."""
    return series.parts if series.shares_folder else series.parts[:-1]


def visits_of(found: Sequence[Series]) -> list[Visit]:
    """`found` have one patient id, or else none and one home."""
    people: list[list[Series]] = []
    for series in found:
        fitting = (
            p for p in people if not any(different_people(series.traits, s.traits) for s in p)
        )
        if person := next(fitting, None):
            person.append(series)
        else:
            people.append([series])
    days = [
        day
        for person in people
        for date, alike in grouped(person, lambda series: series.traits.date).items()
        for day in ([alike] if date and not _nameless(alike) else _linked(alike))
    ]
    return [visit for day in days for visit in _apart(day)]


def tangled(visit: Visit) -> bool:
    """Whether it looks like two visits that nothing tells apart."""
    if not (_nameless(visit) or not any(series.traits.study for series in visit)):
        return False
    repeats = Counter(s.traits.description for s in visit if s.sequence and s.original)
    return sum(count > 1 for description, count in repeats.items() if description) > 1


def _nameless(found: Sequence[Series]) -> bool:
    return not any(s.traits.patient or s.laid_out or s.earlier for s in found)


def _linked(found: Sequence[Series]) -> list[Visit]:
    """Where the date or the id is missing, series need another tie."""
    studies = Counter(series.traits.study for series in found)
    lone = [series for series in found if series.traits.study and studies[series.traits.study] == 1]
    numbers = Counter((home_of(series), series.traits.number) for series in lone)
    homes = Counter(home for home, _ in numbers)
    nameless = _nameless(found)

    def ties(series: Series) -> set[Hashable]:
        traits, home = series.traits, home_of(series)
        tied: set[Hashable] = {
            *filter(None, (traits.study, traits.frame_of_reference, traits.accession))
        }
        scattered = homes[home] >= FEWEST_SCATTERED and max(numbers.values()) == 1
        # The source itself is the home of many patients.
        private = bool(home or not nameless or series.shares_folder or traits.date)
        if series.laid_out or (private and (scattered or not traits.study)):
            tied.add(() if series.laid_out else home)
        return tied

    groups: list[tuple[set[Hashable], Visit]] = []
    for series in found:
        tied, members = ties(series), [series]
        for group in [group for group in groups if group[0] & tied]:
            groups.remove(group)
            tied, members = tied | group[0], group[1] + members
        groups.append((tied, members))
    return [members for _, members in groups]


def _apart(day: Visit) -> list[Visit]:
    """Divided wherever the parts repeat each other's scans."""
    shared = 0
    while all(s.parts[shared:] and s.parts[shared] == day[0].parts[shared] for s in day):
        shared += 1
    keys: tuple[Callable[[Series], Hashable], ...] = (
        lambda series: series.traits.study,
        lambda series: series.traits.study_time,
        lambda series: series.parts[shared : shared + 1],
    )
    for key in keys:
        parts = list(grouped(day, key).values())
        if any(_repeat(one, other) for one, other in combinations(parts, 2)):
            return [visit for part in parts for visit in _apart(part)]
    return [day]


def _repeat(one: Visit, other: Visit) -> bool:
    def shared(key: Callable[[Series], Hashable]) -> int:
        first, second = ({key(s) for s in part if s.sequence} for part in (one, other))
        return len(first & second)

    copies = shared(lambda series: (series.traits.description, series.traits.number))
    if min(len(one), len(other)) == 1:
        return _nameless(one + other) and bool(copies)
    studies = [{series.traits.study for series in part} for part in (one, other)]
    if len(studies[0]) == len(studies[1]) == 1 and studies[0] != studies[1]:
        return bool(shared(lambda series: series.sequence))
    return bool(copies) or shared(lambda series: series.traits.description) > 1
