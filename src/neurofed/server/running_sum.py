"""One phase's running sum, with each site's own figures noted as its contribution passes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..evaluation.counts import Counts
from ..evaluation.metrics import Figures, figures
from ..privacy.masks import Mask
from ..protocol.disclosure import sites_shown
from ..protocol.fixed_point import Layout, Rejected, Vectors, check_shapes, decode, read_blocks
from ..protocol.secure_aggregation import unmasking_layout


class RunningSum:
    """The sum of the contributions that a step has received so far."""

    def __init__(
        self,
        layout: Layout,
        sites: Sequence[str],
        classes: Sequence[str],
        shorter: Mapping[str, Layout] | None = None,
    ) -> None:
        """`shorter` has the sites that send only some of the layout's vectors."""
        self._shorter = shorter or {}
        self.layout, self._sites, self._classes = layout, sites, classes
        # Of a masked sum: the parts that too few sites have cases for, the sites that have cases
        # for none, and whether a drop-out cost us the sum.
        self.idle: list[str] = []
        self.without_data: list[str] = []
        self.lost = False
        # Whether sites blurred their counts, and the sites whose own data the model does not fit.
        self.blurred = False
        self.doubting: set[str] = set()
        self.missing = set(self._sites)
        # Each site's number of cases in each split.
        self.sizes: dict[str, np.ndarray] = {}
        self._sum = {name: np.zeros(each.shape, each.dtype) for name, each in self.layout.items()}
        self._figures: dict[str, Figures] = {}
        self._cases: dict[str, np.ndarray] = {}

    def add(self, site: str, upload: Path) -> None:
        """Add all of a contribution, or raise Rejected and add none of it."""
        vectors = self._checked(upload, self._layout_of(site))
        self.add_masked(site, upload)
        self._note(site, decode(vectors, "scored."))
        if "sizes" in vectors:
            self.sizes[site] = decode(vectors, "sizes")[""]
        if np.any(vectors.get("doubt", 0)):
            self.doubting.add(site)

    def add_masked(self, site: str, upload: Path) -> None:
        """Only its shape can be checked."""
        if site not in self.missing:
            raise Rejected(f"{site} has already contributed to this step.")
        check_shapes(upload, fields := self._layout_of(site))
        for name, block, fixed in read_blocks(upload, fields):
            self._sum[name][block] += fixed
        self.missing.remove(site)

    def unmask(self, site: str, upload: Path) -> None:
        said = decode(self._checked(upload, unmasking_layout(len(self._classes))))
        mask = Mask(said["seed"].astype(np.uint8).tobytes(), subtract=True)
        for name in sorted(self._layout_of(site)):
            mask.apply(self._sum[name])
        self.sizes[site] = said["sizes"]
        if said["doubt"].item():
            self.doubting.add(site)
        if said["shown"].item():
            site_counts = {
                n.removeprefix("scored."): v for n, v in said.items() if n.startswith("scored.")
            }
            self._note(site, site_counts)

    def check_sum(self) -> None:
        """Once it is unmasked, it must be one that honest contributions could make."""
        sites = len(self.present)
        if self.totals("sites")[""].item() != sites:
            raise Rejected("The masks did not cancel.")
        for name, field in self.layout.items():
            field.check_range(name, self._sum[name], sites * field.limit(len(self._sites)))
        _check_counts(self._sum)

    def _layout_of(self, site: str) -> Layout:
        return self._shorter.get(site, self.layout)

    def _checked(self, upload: Path, fields: Layout) -> Vectors:
        """Its short vectors, once all of them have passed."""
        check_shapes(upload, fields)
        vectors = {}
        for name, _, fixed in read_blocks(upload, fields):
            fields[name].check_range(name, fixed, fields[name].limit(len(self._sites)))
            if fixed.shape == fields[name].shape:
                vectors[name] = fixed
        _check_counts(vectors)
        return vectors

    def _note(self, site: str, counts: Counts) -> None:
        if counts:
            self._figures[site] = figures(counts, self._classes)
            self._cases[site] = counts["groups"]

    @property
    def present(self) -> list[str]:
        return [site for site in self._sites if site not in self.missing]

    @property
    def bystanders(self) -> list[str]:
        return list(self._shorter)

    @property
    def has_training(self) -> bool:
        """Whether any training case stands behind it."""
        counts = ("cases", "class_counts", "patients", "trained")
        return any(fixed.any() for name, fixed in self._sum.items() if name.endswith(counts))

    def totals(self, prefix: str = "") -> Vectors:
        totals = decode(self._sum, prefix)
        if (name := f"{prefix}products") in self._sum:
            totals["products"] = self._sum[name] * self.layout[name].step
        return totals

    def update(self, block: slice) -> np.ndarray:
        return self._sum["update"][block] * self.layout["update"].step

    def release(self) -> None:
        """Free the update, once it is applied."""
        del self._sum["update"]

    def pooled(
        self, prefix: str, *, curves: bool = False, threshold: float | None = None
    ) -> Figures:
        return figures(self.totals(prefix), self._classes, curves=curves, threshold=threshold)

    def per_site(self, minimum: int) -> dict[str, Figures | None]:
        """Each site's figures, or None where they are withheld or it did not answer."""
        shown = sites_shown(self._cases, minimum)
        return {site: self._figures[site] if site in shown else None for site in self._sites}


def _check_counts(vectors: Vectors) -> None:
    for name in (name for name in vectors if name.endswith(".confusion")):
        counts = decode(vectors, name.removesuffix("confusion"))
        cases, groups = counts["confusion"].sum(axis=1), counts["groups"]
        by_class = np.stack([cases.sum() - cases, cases], axis=1)
        plausible = ((cases > 0) <= groups) & (groups <= cases)
        if not (plausible.all() and np.array_equal(counts["histogram"].sum(axis=2), by_class)):
            raise Rejected("Its evaluation counts contradict each other.")
