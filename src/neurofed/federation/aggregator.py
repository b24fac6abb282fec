"""The aggregator that `fx aggregator start` builds and serves.

All traffic uses OpenFL's InteropRelay call: it checks the site's certificate like any other,
but carries plain bytes and takes no global lock.
"""

import logging
from typing import Any

import click
from openfl.protocols.aggregator_pb2 import InteropMessage, MessageHeader
from pydantic import ValidationError

from ..errors import NeurofedError
from ..pki.holders import Holder
from ..pki.trust import verify_installed
from ..protocol.messages import Request
from ..server.service import Service
from ..settings.site_lists import COLS, site_names
from ..startup import calm_garbage_collector, keep_freed_memory
from .active_plan import active_plan
from .grpc_server import run_grpc_server
from .pipeline import read_initial, write_state
from .relay import unwrap, wrap
from .simulated import is_simulated

logger = logging.getLogger(__name__)


class Assigner:
    """Fx requires one. The rounds choose their own sites, so there is nothing to assign."""

    def __init__(self, **_: Any) -> None:
        pass


class Aggregator:
    """Stands in for OpenFL's aggregator, its connector and its interop client."""

    single_col_cert_common_name = ""

    def __init__(
        self, aggregator_uuid: str, federation_uuid: str, authorized_cols: object, **_: Any
    ) -> None:
        calm_garbage_collector()
        keep_freed_memory(one_heap=True)
        self.uuid = aggregator_uuid
        self.federation_uuid = federation_uuid
        self.authorized_cols = sites = site_names(authorized_cols)
        if not sites:
            raise NeurofedError(f"{COLS} lists no sites. `neurofed certs sign` adds one.")
        self.connector = self
        plan = active_plan()
        self._holder = Holder(plan.network.settings.host, is_aggregator=True)
        self._port = plan.network.settings.agg_port
        verify_installed(self._holder)
        # `sim` writes the report itself, once it has added its own facts to the results.
        self._service = Service(plan, sites, read_initial(plan), write_state, not is_simulated())

    # What OpenFL's server calls on its aggregator, its connector and its interop client.

    def valid_collaborator_cn_and_id(self, common_name: str, claimed_name: str) -> bool:
        valid = common_name == claimed_name and common_name in self.authorized_cols
        if not valid:
            self._service.collector.refuse(
                common_name, f"It is not in {COLS}, or claimed to be another site."
            )
        return valid

    def get_interop_client(self) -> "Aggregator":
        return self

    def start(self) -> None:
        """Run the federation and exit, before fx goes on to start OpenFL's own server."""
        with self._service.lock, run_grpc_server(self, self._holder, self._port):
            logger.info("Expecting %s on port %d", ", ".join(self.authorized_cols), self._port)
            self._service.serve()
        click.get_current_context().exit()

    def send_receive(self, message: InteropMessage, header: MessageHeader) -> InteropMessage:
        try:
            request, payload = unwrap(message, Request)
        except ValidationError:
            request, payload = None, b""
        return wrap(header, *self._service.answer(message.header.sender, request, payload))
