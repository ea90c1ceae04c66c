"""What users may name and choose. Names become folders and keys, so their alphabet is small."""

import re
from collections.abc import Collection

from constgnn_storage.errors import InvalidRequest

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
MAX_WIDTH = 1 << 16
"""The most features that a node can have."""


def check_name(name: str, kind: str) -> str:
    if not NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name[:80]!r} cannot name a {kind}: use 1 to 64 ASCII letters, digits, '_', '.' or '-', "
            "starting with a letter or digit"
        )
    return name


def check_choice(what: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise InvalidRequest(f"{what} {value[:80]!r} is not one of {', '.join(choices)}")
    return value
