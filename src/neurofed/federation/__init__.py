"""The components that fx loads from a plan, and the protocol between them."""

import os

# Otherwise gRPC logs the aggregator's normal shutdown, as a GOAWAY error, at every site.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
