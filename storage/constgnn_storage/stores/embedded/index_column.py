"""One column of an index, in three files that change in place: "An index's files" in
docs/reference/graph-format.md.
"""

from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.errors import Interrupted
from constgnn_storage.formats import check_format
from constgnn_storage.graph.columns import Rows
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.stores.embedded import row_kernels
from constgnn_storage.stores.embedded.mapped import Mapped

_FORMAT = 1
_HEAD_ROWS = 8
_PIECE_BYTES = 16 << 10
"""Linux caches a file in pieces as large as the writes that made it, and writes a piece back whole."""
_GROWTH_BYTES = 64 << 20
_LEAST_GROWTH = 16
_LEAST_LIMIT_BYTES = 32 << 20
_MOST_COPIES = 3
_NO_STATE = -1
_TRIES = 5


class _Head(IntEnum):
    """The words at the start of the stamps' file."""

    FORMAT = 0
    TOKEN = 1
    """Of the machine's boot and of these very files, when the rows were last known to be whole."""
    VERSION = 2
    STATE = 3
    """The `default_seed` of that version, which tells it from any other history's."""
    CHECKSUM = 4
    STATE_BEFORE = 5
    CHECKSUM_BEFORE = 6
    NEXT_SLOT = 7
    LAST_REMOVAL = 8
    """The last version that removed a node."""
    UNDOINGS = 9
    """A stamp that is undone may be as it was, so a read that meets an undoing is repeated."""


class IndexColumn:
    """Anyone may `read`. All that changes it is for the holder of the graph's write lock."""

    def __init__(self, folder: Path, name: str, width: int) -> None:
        self._old_path, self._width = folder / f"{name}.old", width
        self._rows = Mapped(folder / f"{name}.rows", width // 8)
        self._stamps = Mapped(folder / f"{name}.stamps", 2)
        self._old = self._map_old()
        if len(self._stamps.words) < _HEAD_ROWS or not self._stamps.words[0, 0]:
            raise FileNotFoundError(f"{name}.stamps is empty")
        self._head = self._stamps.words[:_HEAD_ROWS].ravel()
        self._undoings = self._head[_Head.UNDOINGS :].data
        check_format("a file of an index", int(self._head[_Head.FORMAT]), [_FORMAT])
        self.writable, self.inodes = self._rows.writable, (self._rows.inode, self._stamps.inode)
        self.refresh()

    @staticmethod
    def create(folder: Path, name: str, blocks: Iterable[Bytes], shape: tuple[int, int]) -> "IndexColumn":
        """It is true of no version until `vouch` says which."""
        if not shape[1] or shape[1] % 8:
            raise ValueError(f"the rows of {name} must be whole words, not {shape[1]} bytes")
        with (folder / f"{name}.rows").open("xb") as file:
            for block in blocks:
                content = block.ravel().data
                for start in range(0, len(content), _PIECE_BYTES):
                    file.write(content[start : start + _PIECE_BYTES])
                file.flush()  # making a block calls `progress`, and a child forked there would flush too
        (folder / f"{name}.old").touch()
        (stamps := Mapped(folder / f"{name}.stamps", 2, create=True)).reserve(_HEAD_ROWS + shape[0])
        stamps.words[0, 0] = _FORMAT
        column = IndexColumn(folder, name, shape[1])
        column._head[_Head.CHECKSUM] = row_kernels.checksum(column._rows.words)
        return column

    def as_built(self) -> Bytes:
        (rows := self._rows.words.view(np.uint8)).flags.writeable = False
        return rows

    def read(self, vertices: Ints, info: GraphInfo) -> Bytes:
        out = np.empty((len(vertices), self._width), np.uint8)
        for _ in range(_TRIES):
            undoings = self._undoings[0]
            found = row_kernels.read(*self._arrays, vertices, info.version, info.nodes, out)
            if found and undoings == self._undoings[0]:
                return out
            self.refresh()
        raise Interrupted(
            f"graph {info.name!r} no longer has the rows of its index at version {info.version}: try again"
        )

    def changed_after(self, version: int) -> Ints:
        self.refresh()
        return np.flatnonzero(self._arrays[1][:, row_kernels.SINCE] > version)

    def refresh(self) -> None:
        """Map what other processes have added."""
        self._rows.refresh(), self._stamps.refresh()
        if not self._old.refresh() and self._old_path.exists():
            self._old = self._map_old()
        self._arrays = self._rows.words, self._stamps.words[_HEAD_ROWS:], self._old.words

    def holds(self, info: GraphInfo, token: int) -> bool:
        """Whether this version can be read from it, without a look at the rows."""
        _, found, version, state, _, before = self._head[: _Head.CHECKSUM_BEFORE].tolist()
        return bool(found == token and (version > info.version or info.default_seed in (state, before)))

    def settle(self, info: GraphInfo, token: int) -> bool:
        """Undo any batch that the log did not take. False if the rows are not those of this version.

        Without the token, the pages may be any mix of old and new, and so all of them are checked.
        """
        head, state = self._head, info.default_seed
        if head[_Head.TOKEN] == token and head[_Head.STATE] == state:
            return True
        self.refresh()
        rows, stamps, old = self._arrays
        if head[_Head.STATE] != state == head[_Head.STATE_BEFORE]:
            head[_Head.UNDOINGS] += 1
            row_kernels.undo(rows, stamps, old, info.version)
            head[_Head.CHECKSUM], head[_Head.VERSION] = head[_Head.CHECKSUM_BEFORE], info.version
            head[_Head.STATE] = state
        if head[_Head.STATE] != state or min(len(rows), len(stamps)) < info.nodes:
            return False
        if head[_Head.TOKEN] != token:
            if stamps[:, row_kernels.SINCE].max(initial=0) > info.version:
                return False
            if row_kernels.checksum(rows) != head[_Head.CHECKSUM]:
                return False
            self._renew_old()
            head[_Head.TOKEN] = token
        return True

    def vouch(self, info: GraphInfo, token: int) -> None:
        """The rows are those of this version."""
        head = self._head
        head[_Head.VERSION], head[_Head.STATE] = info.version, info.default_seed
        head[_Head.STATE_BEFORE], head[_Head.TOKEN] = _NO_STATE, token

    def write(self, before: GraphInfo, after: GraphInfo, changed: Rows, pins: Ints) -> None:
        """Readers of earlier versions see nothing of it, and `settle` undoes it unless the log follows."""
        vertices, new = _with_blanks(changed, before.nodes, after.nodes, self._width)
        head, slots = self._head, np.empty(len(vertices), np.int64)
        if len(vertices):
            self._make_room(max(after.nodes, int(vertices.max()) + 1))
            pins = self._find_slots(slots, pins)
        head[_Head.CHECKSUM_BEFORE], head[_Head.STATE_BEFORE] = head[_Head.CHECKSUM], head[_Head.STATE]
        head[_Head.STATE], head[_Head.VERSION] = after.default_seed, after.version
        if after.removed != before.removed:
            head[_Head.LAST_REMOVAL] = after.version
        if len(vertices):
            change = row_kernels.write(*self._arrays, slots, vertices, new, after.version, pins[0, 0])
            head[_Head.CHECKSUM : _Head.CHECKSUM + 1] += change  # an array's sum wraps round in silence
            head[_Head.NEXT_SLOT] = slots[-1] + 1

    def erase(self) -> None:
        """Wipe the old rows from before the last removal of a node, whoever still reads them."""
        self.refresh()
        self._old.reserve(0)
        row_kernels.wipe(self._old.words, self._head[_Head.LAST_REMOVAL])

    def shrink(self) -> None:
        """Give back the room that a long read or a large batch took. No earlier version may be pinned."""
        self.refresh()
        if self._old.words.nbytes > max(self._rows.words.nbytes // 4, _LEAST_LIMIT_BYTES):
            self._renew_old()

    def sync(self) -> None:
        for file in (self._rows, self._stamps, self._old):
            if file.words.size:
                file.sync()

    def _map_old(self) -> Mapped:
        return Mapped(self._old_path, row_kernels.SLOT_WORDS + self._width // 8)

    def _renew_old(self) -> None:
        """A new file, since others may have this one mapped."""
        (draft := self._old_path.with_suffix(".new")).touch()
        draft.replace(self._old_path)
        self._old = self._map_old()
        self.refresh()

    def _make_room(self, nodes: int) -> None:
        self.refresh()
        if nodes > min(map(len, self._arrays[:2])):
            nodes += min(nodes // 8, _GROWTH_BYTES // self._width) + _LEAST_GROWTH
        self._rows.reserve(nodes)
        self._stamps.reserve(_HEAD_ROWS + nodes)
        self._old.reserve(0)
        self._arrays = self._rows.words, self._stamps.words[_HEAD_ROWS:], self._old.words

    def _find_slots(self, slots: Ints, pins: Ints) -> Ints:
        """Returns the pins that are honoured. The oldest are not, once their rows take too much room."""
        start = max(int(self._head[_Head.NEXT_SLOT]), 0)
        limit = max(_MOST_COPIES * len(self._rows.words), _LEAST_LIMIT_BYTES // self._width) + len(slots)
        while not row_kernels.free_slots(self._old.words, start, pins, slots):
            if (start := len(self._old.words)) >= limit and len(pins) > 1:
                pins = pins[1:]
            else:
                self._old.reserve(start + max(len(slots), start // 8, _LEAST_GROWTH))
                self.refresh()
        return pins


def _with_blanks(changed: Rows, before: int, after: int, width: int) -> tuple[Ints, Ints]:
    """The vertices to write, and their rows as words. One that comes or goes without a row gets a blank."""
    vertices, new = changed.vertices, np.ascontiguousarray(changed.values, np.uint8).reshape(-1, width)
    if before != after or len(changed.cleared):
        ends = np.arange(min(before, after), max(before, after))
        given = vertices[vertices >= min(before, after)]
        if len(blank := np.union1d(np.setdiff1d(ends, given), changed.cleared)):
            vertices = np.concatenate([vertices, blank])
            new = np.concatenate([new, np.full((len(blank), width), 0xFF, np.uint8)])
    return np.ascontiguousarray(vertices, np.int64), new.view(np.int64)
