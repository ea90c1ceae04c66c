"""What a read learns from the stamps in its replies: whether writes have landed, and what they broke."""

from collections.abc import Sequence

import numpy as np

from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.errors import Interrupted, Unavailable
from constgnn_storage.stores.redis.keys import HOME, GraphKeys
from constgnn_storage.stores.redis.link import Link
from constgnn_storage.stores.redis.manifest import Manifest, decode, lost_writes, stamp_version
from constgnn_storage.writes.footprint import Part, Rewritten, entry_marks

_ROUNDING = 1e-9


class Watch:
    """A stamp never goes back, so whatever was read up to the handle's own stamp is of its version.

    So is what was read at a later stamp, unless the footprint of a batch since then covers it.
    """

    def __init__(self, link: Link, manifest: Manifest) -> None:
        self.consistent = True
        self._link, self._manifest, self._name = link, manifest, manifest.info.name
        self._seen = {manifest.stamp}
        self._vacated: set[int] = set()
        self._rewritten, self._followed = Rewritten(), manifest.info.version

    def note(self, stamp: bytes | None) -> None:
        if stamp in self._seen:
            return
        keys, manifest, followed = GraphKeys(self._name), self._manifest, self._followed
        (content, ball), vacated, footprints = self._link.run(
            [
                (HOME, ("MGET", keys.manifest, keys.ball)),
                (HOME, ("ZRANGEBYSCORE", manifest.parts[HOME].vacated, b"(" + manifest.stamp, "+inf")),
                (HOME, ("ZRANGEBYSCORE", keys.footprints, followed + 1, "+inf", "WITHSCORES")),
            ]
        )
        newest = None if content is None else decode(self._name, content, ball)
        if newest is None or newest.generation != manifest.generation:
            self.consistent = False
            raise self.interrupted("was replaced or dropped")
        if stamp is None or not manifest.info.version <= stamp_version(stamp) <= newest.info.version:
            self.consistent = False
            raise lost_writes(self._name)
        by_version = dict(zip(map(int, footprints[1::2]), footprints[::2], strict=True))
        for version in range(followed + 1, newest.info.version + 1):
            self._rewritten.add(by_version.get(version))
        self._vacated.update(map(int, vacated))
        self._followed = newest.info.version
        self._seen.add(stamp)

    def note_if_behind(self, stamp: bytes | None) -> None:
        """For a row that names its own version. Later writes do it no harm, and lost ones do."""
        if stamp is None or stamp_version(stamp) < self._manifest.info.version:
            self.note(stamp)

    def read(self, part: Part, vertices: Ints) -> None:
        """Call it once the stamps that came with these values are noted."""
        if self._rewritten.meets(part, vertices):
            self.consistent = False
        self.vertices(vertices)

    def entries(self, keys: Sequence[str]) -> None:
        if len(self._seen) > 1 and self._rewritten.meets(Part.ENTRIES, entry_marks(keys)):
            self.consistent = False

    def found(self, vertices: Ints) -> None:
        """An id that was not found may be that of a node which has since been removed."""
        if self._vacated and (vertices < 0).any():
            self.consistent = False
        self.vertices(vertices)

    def vertices(self, vertices: Ints) -> None:
        """Removing a node gives its number to another, whose values must not pass for the first one's."""
        if self._vacated and not self._vacated.isdisjoint(vertices.tolist()):
            self.consistent = False
            raise self.interrupted("lost or renumbered a node")

    def rows(self, rows: Floats | Doubles) -> None:
        """Sample sizes and bounds follow from the handle's ball, and say nothing of a vector outside it."""
        if not self.consistent:
            ball = self._manifest.info.ball
            reach = ball.radius + _ROUNDING * (ball.radius + np.linalg.norm(ball.centre))
            if (np.linalg.norm(rows - ball.centre, axis=1) > reach).any():
                raise self.interrupted("outgrew its feature ball")

    def missing(self) -> Unavailable:
        if len(self._seen) == 1:
            return Unavailable(
                f"a key of graph {self._name!r} is missing from Redis or damaged: if `constgnn check "
                "--repair` cannot rebuild it, restore a backup or load again with --replace"
            )
        return self.interrupted("changed")

    def interrupted(self, event: str) -> Interrupted:
        return Interrupted(f"graph {self._name!r} {event} while it was being read: try again")
