"""The data loader that fx builds from a site's line in plan/data.yaml."""

from typing import Any

from ..errors import NeurofedError
from ..pki.holders import Holder
from ..pki.trust import verify_installed
from ..settings.site_lists import data_folder
from ..startup import calm_garbage_collector
from .active_plan import active_plan, active_site
from .simulated import is_simulated


class Loader:
    """Holds the plan and the site's folder. The plan's task reads that folder later."""

    def __init__(self, data_path: str | None, **_: Any) -> None:
        """Fx gives no path when it only needs the model."""
        # At a site, this is the first of our components that fx builds.
        calm_garbage_collector()
        self.plan = active_plan()
        if self.plan.data.folds == "hospital" and not is_simulated():
            raise NeurofedError(
                "folds: hospital is for `neurofed sim` alone: its sums would give away each "
                "hospital's statistics. Give a number of folds."
            )
        self.path = data_folder(data_path or "")
        # Fx opens the certificate files next, and would end in a traceback.
        if site := active_site():
            verify_installed(Holder(site))


# The names that plans use.
SliceLoader = MgmtLoader = Loader
