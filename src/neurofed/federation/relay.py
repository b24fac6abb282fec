"""Our requests and replies inside OpenFL's InteropMessage."""

from functools import lru_cache, partial

import grpc
from openfl.protocols.aggregator_pb2 import InteropMessage, MessageHeader
from openfl.protocols.aggregator_pb2_grpc import AggregatorStub
from openfl.transport.grpc.common import create_header
from pydantic import BaseModel

from ..protocol.messages import Reply, Request
from ..site.connection import Pending, Relay

_KEY = "neurofed"


def wrap(header: MessageHeader, content: BaseModel, payload: bytes) -> InteropMessage:
    message = InteropMessage(header=header, metadata={_KEY: content.model_dump_json()})
    message.message.npbytes = payload
    return message


def unwrap[M: BaseModel](message: InteropMessage, kind: type[M]) -> tuple[M, bytes]:
    return kind.model_validate_json(message.metadata[_KEY]), message.message.npbytes


def site_relay(site: str, aggregator_uuid: str, federation_uuid: str) -> Relay:
    header = create_header(site, aggregator_uuid, federation_uuid, "")
    stub_of = lru_cache(maxsize=1)(AggregatorStub)

    def relay(
        channel: grpc.Channel, request: Request, payload: bytes, seconds: float, at_once: bool
    ) -> Pending:
        call, message = stub_of(channel).InteropRelay, wrap(header, request, payload)
        reply = call.future(message, seconds).result if at_once else partial(call, message, seconds)
        return lambda: unwrap(reply(), Reply)

    return relay
