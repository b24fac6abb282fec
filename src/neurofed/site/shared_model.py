"""What the sites in one process share. Outside a simulation, a process has one site."""

import filecmp
import threading
from functools import cached_property
from pathlib import Path

from ..models.stored import StoredModel, save_model
from ..settings.site import SiteSettings
from ..tasks.registry import task_of_model
from ..training.device import open_device
from ..training.device_model import AnyDeviceModel

MODELS = Path("trained")


class SharedModel:
    """The initial model, and the one network that the sites of a process take turns with."""

    def __init__(self, initial: StoredModel, settings: SiteSettings) -> None:
        self.initial, self.settings = initial, settings
        self.digest = self.initial.digest()
        # Held while a site uses the network, or torch's random numbers.
        self.turn = threading.Lock()
        self.sites = 0
        self._kept: Path | None = None

    @cached_property
    def model(self) -> AnyDeviceModel:
        kind = task_of_model(self.initial.metadata).model_type()
        return kind(self.initial, open_device(self.settings))

    def keep_model(self, site: str, model: StoredModel, run: str) -> Path:
        """Save `model` under its digest, and under `run` too if another file has that name.

        Two runs can deliver the same arrays with other test figures or another threshold.
        """
        path = plain_path = MODELS / f"{site}-{model.digest()[:8]}.safetensors"
        if plain_path.exists():
            path = plain_path.with_stem(f"{plain_path.stem}-{run}")
        # Fifty copies of an ensemble would fill a disk.
        if self._kept and not path.exists():
            path.hardlink_to(self._kept)
        else:
            save_model(path, model)
        if path != plain_path and filecmp.cmp(path, plain_path, shallow=False):
            path.unlink()
            path = plain_path
        self._kept = path
        return path
