"""What a graph remembers of the batches that came with an id, so that each is applied once."""

from typing import NamedTuple

REMEMBERED_BATCHES = 100_000


class Receipt(NamedTuple):
    batch_id: str
    digest: str = ""
    """Of the batch's changes. It is empty where an earlier release kept the id alone."""
    version: int = 0
    """The graph holds the batch from this version on."""
