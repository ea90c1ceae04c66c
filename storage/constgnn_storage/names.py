"""Names of graphs and models. They become folder names and keys, so their alphabet is small."""

import re

from constgnn_storage.errors import InvalidRequest

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def check_name(name: str, kind: str) -> str:
    if not NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name[:80]!r} cannot name a {kind}: use 1 to 64 ASCII letters, digits, '_', '.' or '-', "
            "starting with a letter or digit"
        )
    return name
