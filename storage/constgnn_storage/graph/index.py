"""What a graph knows of an index: whose it is, and which columns hold it. Their meaning is the models'."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

OLDER_THAN_ANY = 0
"""The version in a row that no batch has written since the build."""
REMOVALS_KEPT, REMOVED_TEXT_KEPT = 1000, 10_000
"""How many ids a history holds, and how many characters. Every request to a remote store fetches them."""


class History(NamedTuple):
    """With the versions in the rows, it tells what has changed since any version from `start` on."""

    start: int | None = None
    """None until a batch has followed the build, since only then is it known which version has the index."""
    removed: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """Each later version that removed nodes, with their ids."""

    def after(self, version: int, removed: Sequence[str]) -> "History":
        """Once the batch that makes this version has landed. The oldest removals make room."""
        start = version - 1 if self.start is None else self.start
        if not removed:
            return History(start, self.removed)
        kept, count, text = [], 0, 0
        for at, ids in reversed((*self.removed, (version, tuple(removed)))):
            count, text = count + len(ids), text + sum(map(len, ids))
            if count > REMOVALS_KEPT or text > REMOVED_TEXT_KEPT:
                start = at
                break
            kept.append((at, ids))
        return History(start, tuple(reversed(kept)))


@dataclass(frozen=True)
class Index:
    model: str
    model_version: str
    layers: int
    tolerance: float
    automatic: bool
    """Whether the tolerance was left to the build, so that a rebuild chooses it anew."""
    build: str
    """Random, and part of each column's name. So no row of one build can pass for a row of another."""
    drift: float | None = None
    """Where rows carry their own bounds: the share of its length by which a message may drift."""
    history: History | None = field(default=None, compare=False)
    """It moves with the graph, and the index stays the same one. An index of an older format has none."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """One of bytes for each level, from 0 to `layers`."""
        return tuple(f"index_{self.build}_{level}" for level in range(self.layers + 1))

    @property
    def owner(self) -> str:
        return f"{self.model}@{self.model_version}"
