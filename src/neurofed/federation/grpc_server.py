"""Hosts OpenFL's gRPC service, with mutual TLS from static credentials.

OpenFL's own server replaces its credentials on every handshake. In gRPC 1.86, concurrent
handshakes then use freed memory, and the process aborts.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from openfl.protocols.aggregator_pb2_grpc import add_AggregatorServicer_to_server
from openfl.transport.grpc.aggregator_server import AggregatorGRPCServer
from openfl.transport.grpc.common import DEFAULT_CHANNEL_OPTIONS

from ..pki.holders import Holder

_HANDLER_THREAD_COUNT = 8


@contextmanager
def run_grpc_server(aggregator: object, holder: Holder, port: int) -> Iterator[None]:
    """Serve `aggregator` on `port` of every interface, with `holder`'s certificate."""
    servicer = AggregatorGRPCServer(aggregator, port, use_tls=True, require_client_auth=True)
    server = grpc.server(ThreadPoolExecutor(_HANDLER_THREAD_COUNT), options=DEFAULT_CHANNEL_OPTIONS)
    add_AggregatorServicer_to_server(servicer, server)
    credentials = grpc.ssl_server_credentials(
        [(holder.key.read_bytes(), holder.certificate.read_bytes())],
        root_certificates=holder.chain.read_bytes(),
        require_client_auth=True,
    )
    server.add_secure_port(servicer.uri, credentials)
    server.start()
    try:
        yield
    finally:
        server.stop(0)
