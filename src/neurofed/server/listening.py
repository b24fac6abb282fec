"""Whether the aggregator can have its port."""

import socket

from ..errors import NeurofedError


def require_free_port(port: int) -> None:
    """Two gRPC servers would share a port without a word, and each get some of the sites."""
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise NeurofedError(
            f"Cannot listen on port {port}: {error.strerror}. Stop what is using it, or change "
            "agg_port in the plan."
        ) from None
