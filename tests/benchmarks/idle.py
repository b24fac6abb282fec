"""A runner that sends the whole model and trains nothing, so that a round is all overhead."""

import os

from src.neurofed.federation.runner import Runner
from src.neurofed.site.standard_trainer import StandardTrainer
from src.neurofed.training.loop import Fit

# Sim keeps gRPC off proxies, and ours adds the network's delay.
if proxy := os.environ.get("DELAYING_PROXY"):
    os.environ |= {"grpc_proxy": proxy, "no_grpc_proxy": ""}


class Untrained(StandardTrainer):
    def train(self, part, step):
        return Fit()


class Idle(Runner):
    def trainer_type(self):
        return Untrained
