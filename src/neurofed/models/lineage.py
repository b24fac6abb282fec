"""Which earlier models and which sites a model was trained from."""

import hashlib

from ..settings.schema import Section


def hash_site_name(site: str) -> str:
    """Return the form in which a model file names `site`, so that the file lists no hospital."""
    return hashlib.sha256(site.encode()).hexdigest()[:12]


class Lineage(Section):
    """Lets a site decide whether it should have a record of the model's training cases."""

    # Digests of the initial model of this model's run, of that model's initial model, and so on.
    ancestors: tuple[str, ...] = ()
    # Hashed names of the sites that trained this model or an ancestor.
    site_hashes: tuple[str, ...] = ()
    # False if an ancestor did not record its sites.
    complete: bool = False
    # The number of cases that the closed-form head represents, or 0 if it is unknown.
    training_case_count: int = 0

    def includes_site(self, site: str) -> bool:
        return hash_site_name(site) in self.site_hashes
