"""What a read learns from the stamps in its replies: whether commits have landed, and what they rewrote."""

import threading

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import Interrupted
from constgnn_storage.stores.neo4j.catalog import FOOTPRINTS, stamp
from constgnn_storage.stores.neo4j.connection import Run
from constgnn_storage.stores.neo4j.record import Record
from constgnn_storage.writes.footprint import Part, Rewritten


class Watch:
    """A commit that has touched a value by the time it is read is, after that, either under its notice or
    among the graph's versions. So footprints are fetched after the values, and notices before versions.
    """

    def __init__(self, run: Run, record: Record, settled: bool) -> None:
        self.consistent = self.calm = settled
        """`calm`: no commit has been seen at all."""
        self.renumbered = False
        self._run, self._name, self._numbering = run, record.info.name, record.numbering
        self._lock, self._rewritten = threading.Lock(), Rewritten()
        self._followed = stamp(record)
        self._seen: list[list[int] | None] = [self._followed]
        self._behind = False

    def note(self, stamps: list[list[int] | None]) -> None:
        if not stamps or None in stamps:  # the graph was dropped
            self.consistent = self.calm = False
            raise self.interrupted()
        with self._lock:
            if stamps != self._seen:
                self._seen, self._behind, self.calm = stamps, True, False
                self.renumbered |= any(each and each[1] != self._numbering for each in stamps)

    def read(self, part: Part, vertices: Ints) -> None:
        """Call it once the stamps that came with these values are noted."""
        if self.calm:
            return
        with self._lock:
            if self._behind:
                self._follow()
        if self._rewritten.meets(part, vertices):
            self.consistent = False
        if self.renumbered and not self.consistent:  # one node's values might pass for another's
            raise self.interrupted()

    def found(self, vertices: Ints) -> None:
        """An id that was not found may be that of a node which has since been removed."""
        if self.renumbered and (vertices < 0).any():
            self.consistent = False
        self.read(Part.NODE, vertices)

    def interrupted(self) -> Interrupted:
        return Interrupted(f"graph {self._name!r} changed while it was being read: ask again")

    def _follow(self) -> None:
        rows = self._run(FOOTPRINTS, name=self._name, since=self._followed[0])
        if not rows or rows[0][1] is None:
            raise self.interrupted()
        under_way, newest, landed = rows[0]
        for (stored,) in under_way:
            self._rewritten.add(stored)
        for before, after, stored in sorted(landed):
            if before == self._followed:
                self._rewritten.add(stored)
                self._followed = after
        if self._followed != newest:  # a version has left no footprint, or it is too old to be kept
            self._rewritten.add(None)
        self._followed, self._behind = newest, False
