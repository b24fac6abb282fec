"""Locating a timm model's pretrained weights: in the Hugging Face cache, or else on the hub."""

from typing import Any

import timm
from huggingface_hub import constants, try_to_load_from_cache

# The hub's HTTP client raises OverflowError if a connect timeout exceeds 2**31 milliseconds.
MAX_METADATA_TIMEOUT_SECONDS = 3600


def resolve_weights_source(model_name: str) -> dict[str, Any]:
    """Return timm's `pretrained_cfg_overlay` for cached weights, or {} if timm must download them.

    Without the overlay, timm asks the hub for the latest revision even when the file is cached.
    """
    config = timm.get_pretrained_cfg(model_name)
    if config and config.hf_hub_id:
        filename = config.hf_hub_filename or constants.SAFETENSORS_SINGLE_FILE
        cached_path = try_to_load_from_cache(config.hf_hub_id, filename)
        if isinstance(cached_path, str):
            # `custom_load=True` describes the file at the model's URL, and not the hub's file.
            return {"file": cached_path, "custom_load": config.custom_load == "hf"}
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_METADATA_TIMEOUT_SECONDS)
    return {}
