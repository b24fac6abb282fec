"""Why a site cannot reach the aggregator. To gRPC, a refused certificate looks like an outage."""

import socket
import ssl

from ..errors import NeurofedError
from .holders import Holder
from .trust import verify_installed

SECONDS = 5.0
# OpenSSL's X509_V_ERR numbers.
_NOT_YET_VALID, _EXPIRED, _WRONG_PURPOSE, _WRONG_HOST, _WRONG_IP = 9, 10, 26, 62, 64
_WRONG_NAME = (
    "has the wrong name: it is not for {host}. The admin needs one for the plan's agg_addr"
)
_CAUSES = {
    _NOT_YET_VALID: "is not valid yet. Check both machines' clocks",
    _EXPIRED: "has expired. The admin renews it with `neurofed certs renew`",
    _WRONG_PURPOSE: "is not for use by a server. Something else may be posing as the aggregator",
    _WRONG_HOST: _WRONG_NAME,
    _WRONG_IP: _WRONG_NAME,
}
_FOREIGN = (
    "is from a foreign authority: none in {chain} signed it. Compare that file with the admin's, "
    "and ask whether a proxy inspects TLS"
)


class Refused(NeurofedError):
    """The aggregator hung up on our certificate, or stopped at that very moment."""


class Unreachable(NeurofedError):
    """A fault that may pass."""


def shake_hands(site: Holder, host: str, address: tuple[str, int]) -> None:
    """Return if mutual TLS with the aggregator works, and otherwise raise the cause."""
    verify_installed(site)
    context = ssl.create_default_context(cafile=site.chain)
    # Match gRPC, which accepts the certificates of stock fx although they lack key identifiers.
    context.verify_flags &= ~(ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN)
    context.load_cert_chain(site.certificate, site.key)
    context.set_alpn_protocols(["h2"])
    host, dialled, port = host.strip("[]"), address[0].strip("[]"), address[1]
    try:
        with (
            socket.create_connection((dialled, port), SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=host) as secure,
        ):
            # In TLS 1.3 the server judges us after we have finished. A gRPC server speaks first.
            try:
                accepted = bool(secure.recv(1))
            except (ssl.SSLError, ConnectionError):
                accepted = False
    except ssl.SSLCertVerificationError as error:
        cause = _CAUSES.get(error.verify_code, _FOREIGN).format(host=host, chain=site.chain)
        raise NeurofedError(f"The aggregator's certificate {cause}.") from None
    except OSError as error:
        raise Unreachable(
            f"No answer from {dialled}, port {port} ({error}). Check that the aggregator is "
            "running, and that firewalls allow that port."
        ) from None
    if not accepted:
        raise Refused(
            f"The aggregator refuses the certificate of {site}: to it, that is from a foreign "
            "authority, or its clock is wrong. Have the admin sign a new request."
        )
