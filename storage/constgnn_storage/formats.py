"""What every codec of a stored format does first and last: it refuses what it does not understand."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from constgnn_storage.errors import Unavailable


def check_format(what: str, found: int, readable: Sequence[int]) -> int:
    if found not in readable:
        raise Unavailable(
            f"{what} is stored in format {found}, and this release reads format "
            f"{' or '.join(map(str, readable))}: upgrade constgnn"
        )
    return found


def not_known(what: str, part: object) -> Unavailable:
    return Unavailable(f"{what} holds {part!r}, which this release does not know: upgrade constgnn")


@contextmanager
def taking_all(what: str, stored: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A copy of `stored`, from which the block must pop every part. Ignoring one could change an answer."""
    left = dict(stored)
    yield left
    if left:
        raise not_known(what, min(left))
