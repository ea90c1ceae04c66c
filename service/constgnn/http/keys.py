"""Read and write keys."""

import hashlib
import hmac

from constgnn.operations.schemas.problems import Forbidden, Unauthorized
from constgnn.settings import Settings


class Keys:
    """Once any key is set, every caller needs one. A write key also reads."""

    def __init__(self, settings: Settings) -> None:
        self._read, self._write = _digests(settings.read_keys), _digests(settings.write_keys)
        self.required = bool(self._read or self._write)

    def check(self, authorization: bytes, writes: bool) -> bytes:
        """Returns what tells this key from the others."""
        scheme, _, token = authorization.partition(b" ")
        # Digests have one length, and every key is compared, so the time taken tells nothing of the keys.
        digest = hashlib.sha256(token.strip()).digest()
        reader = writer = False
        for key in self._read:
            reader |= hmac.compare_digest(digest, key)
        for key in self._write:
            writer |= hmac.compare_digest(digest, key)
        if scheme.lower() != b"bearer" or not (reader or writer):
            raise Unauthorized("send a valid key in the header `Authorization: Bearer KEY`")
        if writes and not writer:
            raise Forbidden("this key may read but not write")
        return digest


def _digests(keys: str) -> list[bytes]:
    return [hashlib.sha256(key.strip().encode()).digest() for key in keys.split(",") if key.strip()]
