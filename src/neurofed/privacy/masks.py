"""The masks of Bonawitz et al. 2017: X25519 and HKDF agree on seeds, and AES-CTR stretches them."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SEED_BYTES = 32
_ZEROS = memoryview(bytes(2**18))


def pair_seed(key: X25519PrivateKey, other: bytes, context: bytes) -> bytes:
    """The same at both ends, if they have the same context."""
    secret = key.exchange(X25519PublicKey.from_public_bytes(other))
    return HKDF(SHA256(), SEED_BYTES, salt=None, info=context).derive(secret)


class Mask:
    """An endless run of uniform integers. A seed must serve for one mask only."""

    def __init__(self, seed: bytes, subtract: bool = False) -> None:
        # GCM encrypts in counter mode, and OpenSSL's GCM uses wider instructions than its CTR.
        self._stream = Cipher(algorithms.AES(seed), modes.GCM(bytes(12))).encryptor()
        self._operation = np.subtract if subtract else np.add

    def apply(self, fixed: np.ndarray) -> None:
        """Use the next values on a contiguous integer array, in place. Overflow wraps round."""
        flat, size = fixed.reshape(-1), len(_ZEROS) // fixed.itemsize
        for start in range(0, len(flat), size):
            piece = flat[start : start + size]
            values = np.frombuffer(self._stream.update(_ZEROS[: piece.nbytes]), fixed.dtype)
            self._operation(piece, values, out=piece)
