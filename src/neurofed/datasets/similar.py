"""Finding images that are likely to be neighbouring slices of one patient."""

import numpy as np

from .near_copies import as_unit_vectors

NEIGHBOURS, LEAST_CORRELATION = 3, 0.8
_BLOCK = 512


def mutual_neighbours(thumbnails: np.ndarray) -> np.ndarray:
    """Pairs of which each is among the other's most similar, the closest pair first."""
    if len(thumbnails) <= NEIGHBOURS:
        return np.empty((0, 2), int)
    unit, near = as_unit_vectors(thumbnails), dict[tuple[int, int], float]()
    for start in range(0, len(unit), _BLOCK):
        alike = unit[start : start + _BLOCK] @ unit.T
        np.fill_diagonal(alike[:, start:], -1)
        for row, others in enumerate(np.argpartition(-alike, NEIGHBOURS)[:, :NEIGHBOURS].tolist()):
            near |= {(start + row, other): alike[row, other] for other in others}
    pairs = [(i, j) for i, j in near if i < j and (j, i) in near and near[i, j] > LEAST_CORRELATION]
    pairs.sort(key=near.__getitem__, reverse=True)
    return np.array(pairs, int).reshape(-1, 2)
