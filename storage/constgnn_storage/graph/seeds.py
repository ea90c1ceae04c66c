"""The seeds of requests that bring none: "Default draws" in docs/reference/guarantee.md.

A graph's own seed is a secret key. A reply shows only a keyed hash of it, which says nothing of the hash for
any other version.
"""

import secrets
from hashlib import blake2b

_KEY_BYTES = 16
_SHOWN_BITS = 53  # the most that every JSON reader keeps exactly


def new_secret() -> int:
    return secrets.randbits(8 * _KEY_BYTES)


def derived(secret: int, purpose: bytes) -> int:
    """Another secret. Neither it nor its purpose gives the first away."""
    key = secret.to_bytes(_KEY_BYTES, "little")
    return int.from_bytes(blake2b(purpose, digest_size=_KEY_BYTES, key=key).digest(), "little")


def seed_of(secret: int, version: int) -> int:
    return derived(secret, b"version %d" % version) % (1 << _SHOWN_BITS)
