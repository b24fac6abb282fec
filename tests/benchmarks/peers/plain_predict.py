"""A plain timm loop that computes the same scores: `plain_predict.py MODEL IMAGES OUT`."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors import safe_open

from neurofed.models.pooling import spread_in_regions
from neurofed.tasks.slices.lesion import regions

BATCH = 8

with safe_open(sys.argv[1], "pt") as file:
    about, names = json.loads(file.metadata()["neurofed"]), file.keys()
    head = {name: file.get_tensor(name) for name in names if name.startswith("head.")}
size, calibration = about["model"]["image_size"], about["calibration"] or {}
backbone = timm.create_model(about["model"]["backbone"], True, in_chans=1, img_size=size).eval()
mean, deviation = (np.mean(backbone.pretrained_cfg[name]) for name in ("mean", "std"))
taps = []
for block in backbone.blocks[5:7]:
    block.mlp.act.register_forward_hook(lambda _, __, tokens: taps.append(tokens[:, 1:].mT))


def read(path):
    grey = np.asarray(Image.open(path).convert("L"), np.float32)
    stretched = np.rint((grey - grey.min()) * 255 / np.ptp(grey)).astype(np.uint8)
    return np.asarray(Image.fromarray(stretched).resize((size, size), Image.Resampling.BILINEAR))


@torch.inference_mode()
def logits(images):
    taps.clear()
    backbone(((images[:, None] / 255 - mean) / deviation).float())
    weights = torch.nn.functional.adaptive_avg_pool2d(regions(images), size // 14)
    features = torch.cat([spread_in_regions(tap, weights) for tap in taps], dim=1)
    standard = (features - head["head.mean"]) / head["head.scale"]
    hidden = (standard @ head["head.hidden.weight"].T + head["head.hidden.bias"]).relu()
    correction = hidden @ head["head.output.weight"].T + head["head.output.bias"]
    return standard @ head["head.solved"].T + head["head.offset"] + correction


paths = sorted(Path(sys.argv[2]).iterdir())
with Path(sys.argv[3]).open("w") as out:
    for start in range(0, len(paths), BATCH):
        batch = paths[start : start + BATCH]
        images = torch.from_numpy(np.stack([read(path) for path in batch]))
        scores = (logits(images) + logits(images.flip(2))) * calibration.get("slope", 1) / 2
        called = (scores + torch.tensor(calibration.get("offsets") or 0)).argmax(dim=1)
        csv.writer(out).writerows(
            (path.name, about["classes"][label]) for path, label in zip(batch, called, strict=True)
        )
