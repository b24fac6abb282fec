"""Flower's FedAvg with sites that send back what they get.

`flower.py ADDRESS WEIGHTS ROUNDS SITES` is the server. With 0 for SITES, it is a site.
"""

import json
import sys
import time

import flwr
import numpy as np

address, weights = sys.argv[1:3]
rounds, sites = map(int, sys.argv[3:])


class Site(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return parameters, 100, {}


if sites:
    ends = []
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=sites,
        min_available_clients=sites,
        fraction_evaluate=0,
        evaluate_fn=lambda *_: ends.append(time.monotonic()),
        initial_parameters=flwr.common.ndarrays_to_parameters(list(np.load(weights).values())),
    )
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    print(json.dumps(np.diff(ends[1:]).tolist()))
else:
    flwr.client.start_client(server_address=address, client=Site().to_client(), insecure=True)
