"""The MGMT paper's first pass as one would first write it in PyTorch, to be timed beside ours."""

import numpy as np
import timm
import torch


def backbone():
    return timm.create_model("efficientnet_b3.ra2_in1k", pretrained=True, in_chans=1, num_classes=0)


def slices_of(volume):
    return torch.from_numpy(np.ascontiguousarray(volume.T)).float()[:, None]


@torch.no_grad()
def forward(model, volumes, batch):
    return [model(images) for volume in volumes for images in slices_of(volume).split(batch)]
