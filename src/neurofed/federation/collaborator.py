"""The collaborator that `fx collaborator start` builds and runs at a site."""

from functools import cache
from typing import Any

from openfl.transport import AggregatorGRPCClient

from ..settings.runner import WHOLE_BACKBONE
from ..settings.site import read_site_settings
from ..site.client import Client
from ..site.shared_model import SharedModel
from ..startup import keep_freed_memory
from .active_plan import active_plan
from .pipeline import read_initial
from .relay import site_relay
from .runner import Runner


@cache
def _shared_model() -> SharedModel:
    return SharedModel(read_initial(active_plan()), read_site_settings())


class Collaborator(Client):
    """Our client, in place of OpenFL's collaborator and of its gRPC client."""

    def __init__(
        self, collaborator_name: str, task_runner: Runner, client: AggregatorGRPCClient, **_: Any
    ) -> None:
        client.channel.close()
        loader = task_runner.data_loader
        keep_freed_memory(all_of_it=loader.plan.runner.model.train_from == WHOLE_BACKBONE)
        relay = site_relay(collaborator_name, client.aggregator_uuid, client.federation_uuid)
        trainer_type = task_runner.trainer_type()
        super().__init__(
            collaborator_name, loader.plan, loader.path, _shared_model(), trainer_type, relay
        )
