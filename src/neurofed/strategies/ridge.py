"""The closed-form head: ridge regression from sums that add up across sites."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..errors import NeurofedError

# A feature that barely varies in training must not be magnified when it fires on a new scan.
VARIANCE_FLOOR = 0.01
# A product of standardised features is at most this, on average over the cases.
PRODUCT_HEADROOM = 1.25
# Rounding may move the products' eigenvalues by this share of the smallest penalty.
_ROUNDING_ALLOWED = 0.2


class RidgeHead(NamedTuple):
    """Class scores are `(features - mean) / scale @ weight.T + offset`."""

    mean: np.ndarray
    scale: np.ndarray
    weight: np.ndarray
    offset: np.ndarray


def moment_shapes(classes: int, features: int) -> dict[str, tuple[int, ...]]:
    return {
        "class_counts": (classes,),
        "class_sums": (classes, features),
        "products": (features * (features + 1) // 2,),
    }


def spread_shapes(features: int) -> dict[str, tuple[int, ...]]:
    return {"cases": (1,), "sums": (features,), "squares": (features,)}


def spreads(batches: Iterable[np.ndarray], features: int) -> dict[str, np.ndarray]:
    summed = {name: np.zeros(shape) for name, shape in spread_shapes(features).items()}
    for values in batches:
        summed["cases"] += len(values)
        summed["sums"] += values.mean(axis=1).sum(axis=0)
        summed["squares"] += np.square(values).mean(axis=1).sum(axis=0)
    return summed


def scale_of(variance: np.ndarray) -> np.ndarray:
    variance = np.maximum(variance, 0)
    return np.sqrt(variance + (VARIANCE_FLOOR * variance.mean() or 1))


def product_bits(features: int, cases: int, sites: int, penalty: float) -> int:
    """16 where the penalty dwarfs the norm of a random matrix of that many rounding errors."""
    error = PRODUCT_HEADROOM * sites / 2**15 * math.sqrt(sites / 12) * 2 * math.sqrt(features)
    return 16 if error < _ROUNDING_ALLOWED * penalty * features / cases else 32


def moments(
    batches: Iterable[np.ndarray], labels: np.ndarray, classes: int, features: int
) -> dict[str, np.ndarray]:
    """Sum consecutive batches of shape [image, view, feature]. An image's views share its vote."""
    counts, sums = np.bincount(labels, minlength=classes), np.zeros((classes, features))
    # LAPACK's "rectangular full packed" triangle is half the size of the matrix, and as quick.
    products = np.zeros(features * (features + 1) // 2)
    for values in batches:
        rows = values.reshape(-1, features).astype(np.float64)
        products = lapack.dsfrk(
            features, len(rows), 1 / values.shape[1], rows.T, 1, products, overwrite_c=True
        )
        np.add.at(sums, labels[: len(values)], values.mean(axis=1, dtype=np.float64))
        labels = labels[len(values) :]
    triangle = lapack.dtfttp(features, products)[0]
    return {"class_counts": counts, "class_sums": sums, "products": triangle}


def solve(
    summed: Mapping[str, np.ndarray], *penalties: float, standardised: bool = False
) -> list[RidgeHead]:
    """Regress one-hot labels on standardised features, as if all images were in one place."""
    counts, sums = summed["class_counts"], summed["class_sums"]
    images, features = counts.sum(), sums.shape[1]
    mean = sums.sum(axis=0) / images
    scatter = blas.dspr(features, -images, mean, summed["products"])
    diagonal = np.arange(1, features + 1).cumsum() - 1
    squares = scatter[diagonal]
    scale = np.ones(features) if standardised else scale_of(squares / images)
    targets, heads = (sums - np.outer(counts, mean)).T, []
    for penalty in penalties:
        # To scale each feature's penalty is the same as to scale the feature, and spares a pass.
        scatter[diagonal] = squares + penalty * features * scale**2
        packed = lapack.dtpttf(features, scatter)[0]
        factor, failed = lapack.dpftrf(features, packed, overwrite_a=True)
        if failed:
            raise NeurofedError("The ridge regression has no solution. Raise ridge_penalty.")
        weight = lapack.dpftrs(features, factor, targets)[0].T * scale
        heads.append(RidgeHead(mean, scale, weight, counts / images))
    return heads
