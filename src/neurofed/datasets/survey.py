"""Which of a site's images or cases belong together, and so must share a split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .cases import SPLITS, LabelledFile, Split

# Similar images make groups no larger than a patient's usual slices, and leave enough to split.
MOST_SIMILAR, FEWEST_GROUPS = 25, 80


@dataclass(frozen=True)
class Survey:
    """A data set's labelled files, with what shows which of them are copies."""

    files: Sequence[LabelledFile]
    digests: list[str]
    # For each file, its row among the distinct pictures; `pairs` are near-copies among those.
    pictures: np.ndarray
    pairs: np.ndarray
    # Files without a patient that may well share one, the likeliest pair first.
    similar: Sequence[Sequence[int]] = ()

    @property
    def in_split_folders(self) -> bool:
        return any(file.split for file in self.files)

    def look_alikes(self) -> Iterator[tuple[int, int]]:
        """Pairs of files that between them link all copies and near-copies."""
        first = np.unique(self.pictures, return_index=True)[1]
        yield from ((i, j) for j, i in enumerate(first[self.pictures].tolist()) if i != j)
        yield from first[self.pairs].tolist()

    def groups(self) -> list[str]:
        """For each file, a name shared by its patient's images or, lacking one, its near-copies.

        Look-alike slices at the edge of the head must not chain all patients into one group.
        """
        linked = DisjointSet(range(len(self.files)))
        for i, j in self.look_alikes():
            if not (self.files[i].patient and self.files[j].patient):
                linked.merge(i, j)
        largest = min(MOST_SIMILAR, len(self.files) // FEWEST_GROUPS)
        for i, j in self.similar:
            if linked.subset_size(i) + linked.subset_size(j) <= largest:
                linked.merge(i, j)
        by_patient: dict[str, int] = {}
        for index, file in enumerate(self.files):
            if file.patient:
                linked.merge(index, by_patient.setdefault(file.patient, index))
        names = [""] * len(self.files)
        for members in linked.subsets():
            patients = [patient for i in members if (patient := self.files[i].patient)]
            name = min(patients or [self.digests[i] for i in members])
            for index in members:
                names[index] = name
        return names

    def leaked(self, splits: Sequence[Split]) -> list[bool]:
        """Whether each file has a copy, a near-copy or its patient in an earlier split."""
        rank = np.array([SPLITS.index(split) for split in splits])
        own = np.full(len(self.files), len(SPLITS))
        np.minimum.at(own, self.pictures, rank)
        earliest = own.copy()
        for i, j in (self.pairs.T, self.pairs.T[::-1]):
            np.minimum.at(earliest, i, own[j])
        patients: dict[str | None, int] = {}
        for file, place in zip(self.files, rank, strict=True):
            if file.patient:
                patients[file.patient] = min(int(place), patients.get(file.patient, int(place)))
        return [
            bool(min(earliest[picture], patients.get(file.patient, int(place))) < place)
            for file, picture, place in zip(self.files, self.pictures, rank, strict=True)
        ]
