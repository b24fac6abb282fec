"""Keys: making, storing and naming them, and proving that one holds them."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from ..errors import NeurofedError
from ..files import replacing

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
LEAST_RSA_BITS = 2048
PBKDF2_ITERATIONS = 600_000
# 128 bits: forging a match is out of reach, and it can still be read out on the telephone.
_FINGERPRINT_DIGITS = 32


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def write_key(path: Path, key: PrivateKey, passphrase: str | None = None) -> None:
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    if passphrase:
        pem = _encrypted(pem, passphrase)
    with replacing(path) as scratch:
        created = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(created, "wb") as file:
            file.write(pem)


def _encrypted(pem: bytes, passphrase: str) -> bytes:
    """`cryptography` stretches a passphrase only 2,048 times, and has no setting for that."""
    from Crypto.PublicKey import ECC

    return (
        ECC.import_key(pem)
        .export_key(
            format="PEM",
            passphrase=passphrase.encode(),
            protection="PBKDF2WithHMAC-SHA256AndAES256-CBC",
            prot_params={"iteration_count": PBKDF2_ITERATIONS},
        )
        .encode()
        + b"\n"
    )


def is_weakly_encrypted(path: Path) -> bool:
    """As up to release 0.3."""
    from Crypto.IO import PEM

    # PBKDF2's parameters come first, with the count as a DER integer.
    return b"\x02\x02\x08\x00" in PEM.decode(path.read_text())[0][:80]


def read_key(path: Path, passphrase: str | None = None) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(
            path.read_bytes(), passphrase.encode() if passphrase else None
        )
    except (ValueError, TypeError):
        cause = "The passphrase does not open" if passphrase else "There is no unencrypted key in"
        raise NeurofedError(f"{cause} {path}.") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise NeurofedError(f"{path} is neither an RSA nor an ECDSA key, so gRPC cannot use it.")
    return key


def is_strong(public: object) -> bool:
    if isinstance(public, rsa.RSAPublicKey):
        return public.key_size >= LEAST_RSA_BITS
    curves = ec.SECP256R1 | ec.SECP384R1
    return isinstance(public, ec.EllipticCurvePublicKey) and isinstance(public.curve, curves)


def fingerprint(holder: Any) -> str:
    """The start of the SHA-256 of the public key in a key, request or certificate."""
    der = holder.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return as_fingerprint(hashlib.sha256(der).hexdigest()[:_FINGERPRINT_DIGITS])


def as_fingerprint(typed: str) -> str:
    """In groups of four, whatever case and separators it was typed with."""
    return "-".join(re.findall(".{1,4}", re.sub(r"[\W_]", "", typed.lower())))


def _scheme(key: object) -> tuple[Any, ...]:
    if isinstance(key, rsa.RSAPrivateKey | rsa.RSAPublicKey):
        return padding.PKCS1v15(), hashes.SHA256()
    return (ec.ECDSA(hashes.SHA256()),)


def sign(key: PrivateKey, message: bytes) -> bytes:
    return key.sign(message, *_scheme(key))


def is_signed_by(public: Any, message: bytes, signature: bytes) -> bool:
    if not isinstance(public, ec.EllipticCurvePublicKey | rsa.RSAPublicKey):
        return False
    try:
        public.verify(signature, message, *_scheme(public))
    except InvalidSignature:
        return False
    return True
