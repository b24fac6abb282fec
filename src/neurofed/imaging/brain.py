"""Brain extraction, with the coarse network of deepbet (Fisch et al. 2024; MIT licence).

Only the weights in that package are used. Its code is never imported.
"""

import threading
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import NeurofedError
from ..files import file_digest
from .grids import Grid, box_around
from .head import Head
from .nifti import Volume

if TYPE_CHECKING:
    from .linknet import LinkNet

# By distribution. `make install` installs deepbet itself, and neurofed's wheel bundles the file.
_WEIGHTS_PATHS = {
    "deepbet": "data/models/bbox_model.pt",
    "neurofed": "neurofed/bundled/deepbet/bbox_model.pt",
}
_WEIGHTS_SHA256 = "39a7b2b5f799faa1391ea97bfcdc0b9299f20d84f2316a4ff8918dc4685e40aa"
# The network's input: a cube that the head about fills, with these percentiles and moments.
_SHAPE = (128, 128, 128)
_EXTENT_MM = np.array([186.0, 224.0, 205.0])
_PERCENTILES = (0.5, 99.5)
_MEAN, _DEVIATION = 0.449, 0.226

_loading = threading.Lock()


def _find_weights() -> Path:
    paths = (
        Path(str(distribution.locate_file(relative_path)))
        for name, relative_path in _WEIGHTS_PATHS.items()
        for distribution in metadata.distributions(name=name)
    )
    path = next(filter(Path.is_file, paths), None)
    remedy = "Delete .venv and run `make install`, or install neurofed's wheel again."
    if path is None:
        raise NeurofedError(f"Brain extraction needs the weights of deepbet 1.0.2. {remedy}")
    if file_digest(path).hex() != _WEIGHTS_SHA256:
        raise NeurofedError(f"{path} is not the file of deepbet 1.0.2. {remedy}")
    return path


@cache
def _load_network() -> "LinkNet":
    """Read the tensors from deepbet's TorchScript archive, without its code or its pickle."""
    import torch

    from .linknet import LinkNet

    # Initialising real parameters would advance torch's random number generator.
    with torch.device("meta"):
        network = LinkNet()
    state = network.state_dict()
    with zipfile.ZipFile(_find_weights()) as archive:
        for index, (name, tensor) in enumerate(state.items()):
            values = np.frombuffer(archive.read(f"bbox_model_github/data/{index}"), "<f4")
            state[name] = torch.tensor(values).view(tensor.shape)
    network.load_state_dict(state, assign=True)
    return network.eval()


def network_grid(scan: Volume, head: Head) -> Grid:
    """The cube in which the network looks for the brain of a canonical scan."""
    centre, _ = box_around(head.cranium(), scan)
    return Grid.along(scan, centre, _EXTENT_MM, _SHAPE)


def brain_probability(cube: np.ndarray) -> np.ndarray:
    """For each voxel of a whole head that has been sampled on `network_grid`."""
    # Imported here, so that commands which find their cases in the cache start seconds sooner.
    import torch

    with _loading:
        network = _load_network()
    cube = cube.clip(*np.percentile(cube[::2, ::2, ::2], _PERCENTILES))
    standard = _MEAN + _DEVIATION * (cube - cube.mean()) / (cube.std() or 1)
    with torch.inference_mode():
        return network(torch.from_numpy(standard).float()[None, None])[0, 1].numpy()
