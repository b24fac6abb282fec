"""Whether this party was started by `neurofed sim`."""

import os

VARIABLE = "NEUROFED_SIMULATED"


def is_simulated() -> bool:
    return bool(os.environ.get(VARIABLE))
