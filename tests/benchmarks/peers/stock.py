"""A timm model on OpenFL's own PyTorch runner. A site's data is a file of image paths."""

import json
import os
import time
from pathlib import Path

import numpy as np
import timm
import torch
from openfl.federated import PyTorchDataLoader, PyTorchTaskRunner
from openfl.utilities import Metric
from PIL import Image

SIZE, CLASSES = 224, 4


class Loader(PyTorchDataLoader):
    def __init__(self, data_path, **options):
        super().__init__(batch_size=32, **options)
        if data_path:
            listed = json.loads(Path(data_path).read_text())
            self.X_train, self.y_train = self.read(listed["train"])
            self.X_valid, self.y_valid = self.read(listed["test"])

    def read(self, rows):
        images = [Image.open(path).convert("L").resize((SIZE, SIZE)) for path, _ in rows]
        pixels = (np.array(images, np.float32)[:, None] / 255 - 0.45) / 0.225
        return pixels, np.array([label for _, label in rows])

    def get_feature_shape(self):
        return 1, SIZE, SIZE

    def get_num_classes(self):
        return CLASSES


class Runner(PyTorchTaskRunner):
    def __init__(self, backbone, **options):
        super().__init__(device="cpu", **options)
        self.model = timm.create_model(backbone, pretrained=True, in_chans=1, num_classes=CLASSES)
        self.model.to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=3e-4)

    def forward(self, images):
        return self.model(images)

    def loss(self, output, target):
        return torch.nn.functional.cross_entropy(output, target)

    def train_(self, batches):
        self.loss_fn = self.loss
        return super().train_(batches)

    @torch.no_grad()
    def validate_(self, batches):
        """Also notes the confusion matrix of each round's model, and when it arrived."""
        arrived, confusion = time.time(), np.zeros((CLASSES, CLASSES), int)
        for images, labels in batches:
            np.add.at(confusion, (labels, self(torch.from_numpy(images)).argmax(dim=1)), 1)
        with Path(f"scores-{os.getpid()}.jsonl").open("a") as file:
            file.write(json.dumps([arrived, confusion.tolist()]) + "\n")
        return Metric("accuracy", np.array(confusion.trace() / max(1, confusion.sum())))
