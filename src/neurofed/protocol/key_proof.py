"""How a site proves that it holds its certificate's key: it signs the aggregator's challenge."""

from base64 import b64encode

from ..pki.certificates import as_pem, read_certificates
from ..pki.holders import Holder
from ..pki.keys import read_key, sign
from .messages import Request


def proof_text(site: str, challenge: str) -> bytes:
    # The fixed start keeps the signature from serving anywhere else, such as in a TLS handshake.
    return f"neurofed site proof\n{site}\n{challenge}".encode()


def hello(site: Holder, challenge: str) -> Request:
    signature = sign(read_key(site.key), proof_text(site.name, challenge))
    pem = as_pem(read_certificates(site.certificate))
    return Request(
        verb="hello",
        challenge=challenge,
        certificate=pem.decode(),
        signature=b64encode(signature).decode(),
    )
