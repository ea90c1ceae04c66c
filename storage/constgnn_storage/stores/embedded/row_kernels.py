"""Rows that one writer changes in place, while other threads and processes read them without a lock.

Each row has a stamp: the version that it is true from, and the slot that holds the row which it replaced.
A slot holds such a stamp too, then the version that replaced its row, the vertex, and the row. So the slots
of a vertex form a chain back in time, and each says by itself which versions it is true of.

Rows are passed as words of eight bytes.
"""

import numpy as np

from constgnn_storage.arrays import Bytes, Ints
from constgnn_storage.jit import borrowing_kernel, copy_memory, fence, prefetch

SINCE, EARLIER, UNTIL, VERTEX = range(4)
"""The words of a slot. A stamp has the first two. A slot whose `UNTIL` is 0 holds nothing."""
SLOT_WORDS = 4
_AHEAD = 6
_LINE = 64
_PREFETCHED_BYTES = 1024
_TRIES = 100
"""A read is only repeated when the writer changes that very row, which it does once in a batch."""
_ODD = -0x61C8864680B583EB
_NEVER = 1 << 62


@borrowing_kernel
def _row(rows: Ints, number: int) -> int:
    """Its address."""
    return np.int64(rows.ctypes.data) + 8 * number * rows.shape[1]  # type: ignore[no-any-return]


@borrowing_kernel
def _fetch(rows: Ints, stamps: Ints, vertex: int) -> None:
    prefetch(_row(stamps, vertex))
    for byte in range(0, min(8 * rows.shape[1], _PREFETCHED_BYTES) + _LINE - 8, _LINE):
        prefetch(_row(rows, vertex) + byte)


@borrowing_kernel
def _checksum(rows: Ints, number: int, vertex: int) -> int:
    """It depends on each word's place, and is 0 for a row of zeros."""
    total = 0
    for j in range(rows.shape[1]):
        word = rows[number, j]
        total += (word ^ (word >> 32)) * ((2 * j + 1) * _ODD)
    return (total ^ (total >> 29)) * ((2 * vertex + 1) * _ODD)


@borrowing_kernel
def _in_chain(old: Ints, slot: int, vertex: int, until: int) -> bool:
    """Whether a slot holds a row of the vertex from before a version. Any link may be out of date."""
    return 0 <= slot < len(old) and old[slot, VERTEX] == vertex and 0 < old[slot, UNTIL] <= until


@borrowing_kernel
def _read_one(rows: Ints, stamps: Ints, old: Ints, vertex: int, version: int, to: int) -> bool:
    since = stamps[vertex, SINCE]
    fence()
    slot, size = stamps[vertex, EARLIER], 8 * rows.shape[1]
    if since <= version:
        copy_memory(to, _row(rows, vertex), size)
        fence()
        return bool(stamps[vertex, SINCE] == since)
    since = _NEVER  # `undo` lowers a stamp before it lowers the slot's `UNTIL`
    for _ in range(len(old)):
        if not _in_chain(old, slot, vertex, since):
            break
        until = old[slot, UNTIL]
        fence()
        since = old[slot, SINCE]
        if since <= version:
            copy_memory(to, _row(old, slot) + 8 * SLOT_WORDS, size)
            fence()
            return bool(version < until == old[slot, UNTIL] and old[slot, VERTEX] == vertex)
        slot = old[slot, EARLIER]
    return False


@borrowing_kernel
def read(rows: Ints, stamps: Ints, old: Ints, vertices: Ints, version: int, nodes: int, out: Bytes) -> bool:
    """False if a row of this version is not in these arrays. A vertex that does not exist gets a blank."""
    for i in range(-_AHEAD, len(vertices)):
        if i + _AHEAD < len(vertices):
            _fetch(rows, stamps, vertices[i + _AHEAD])
        if i < 0:
            continue
        if not 0 <= vertices[i] < nodes:
            for j in range(out.shape[1]):
                out[i, j] = 0xFF
            continue
        if vertices[i] >= min(len(rows), len(stamps)):
            return False
        tries = 0
        while not _read_one(rows, stamps, old, vertices[i], version, out.ctypes.data + i * out.shape[1]):
            tries += 1
            if tries == _TRIES:
                return False
    return True


@borrowing_kernel
def free_slots(old: Ints, start: int, pins: Ints, slots: Ints) -> bool:
    """Fill `slots`, from `start` round, with those that no pin (a first and a last version) needs."""
    found, slot = 0, start
    for _ in range(len(old)):
        if found == len(slots):
            break
        slot = slot if slot < len(old) else 0
        prefetch(_row(old, slot + 2 * _AHEAD))
        needed = False
        for pin in range(len(pins)):
            needed |= old[slot, SINCE] <= pins[pin, 1] and pins[pin, 0] < old[slot, UNTIL]
        if not needed:
            slots[found] = slot
            found += 1
        slot += 1
    return found == len(slots)


@borrowing_kernel
def _bypass(stamps: Ints, old: Ints, slot: int) -> None:
    """Take a slot out of its chain, so that the earlier rows can still be reached."""
    vertex = old[slot, VERTEX]
    if not 0 <= vertex < len(stamps):
        return
    at, since = stamps[vertex, EARLIER], stamps[vertex, SINCE]
    if at == slot:
        stamps[vertex, EARLIER] = old[slot, EARLIER]
        return
    for _ in range(len(old)):
        if not _in_chain(old, at, vertex, since):
            return
        if old[at, EARLIER] == slot:
            old[at, EARLIER] = old[slot, EARLIER]
            return
        at, since = old[at, EARLIER], old[at, SINCE]


@borrowing_kernel
def write(
    rows: Ints, stamps: Ints, old: Ints, slots: Ints, vertices: Ints, new: Ints, version: int, oldest_pin: int
) -> int:
    """Returns the change of the checksum. Wherever it is killed, all earlier versions stay readable."""
    size, change = 8 * rows.shape[1], 0
    for i in range(len(vertices)):
        if i + _AHEAD < len(vertices):
            _fetch(rows, stamps, vertices[i + _AHEAD])
        vertex, slot = vertices[i], slots[i]
        if old[slot, UNTIL] and oldest_pin < old[slot, SINCE]:
            _bypass(stamps, old, slot)
        fence()
        old[slot, UNTIL] = 0
        fence()
        copy_memory(_row(old, slot) + 8 * SLOT_WORDS, _row(rows, vertex), size)
        old[slot, SINCE], old[slot, EARLIER] = stamps[vertex, SINCE], stamps[vertex, EARLIER]
        old[slot, VERTEX] = vertex
        change += _checksum(new, i, vertex) - _checksum(rows, vertex, vertex)
        fence()
        old[slot, UNTIL] = version
        fence()
        stamps[vertex, EARLIER] = slot
        fence()
        stamps[vertex, SINCE] = version
        fence()
        copy_memory(_row(rows, vertex), _row(new, i), size)
    return change


@borrowing_kernel
def undo(rows: Ints, stamps: Ints, old: Ints, version: int) -> None:
    """Put back the rows that a batch after this version replaced. It may be cut short and repeated."""
    for slot in range(len(old)):
        vertex = old[slot, VERTEX]
        if old[slot, UNTIL] > version and 0 <= vertex < min(len(rows), len(stamps)):
            if stamps[vertex, SINCE] > version and stamps[vertex, EARLIER] == slot:
                copy_memory(_row(rows, vertex), _row(old, slot) + 8 * SLOT_WORDS, 8 * rows.shape[1])
                fence()
                stamps[vertex, SINCE] = version
                fence()
            old[slot, UNTIL] = version


@borrowing_kernel
def checksum(rows: Ints) -> int:
    total = 0
    for vertex in range(len(rows)):
        total += _checksum(rows, vertex, vertex)
    return total


@borrowing_kernel
def wipe(old: Ints, version: int) -> None:
    """Zero the slots that were replaced by this version or earlier."""
    for slot in range(len(old)):
        if old[slot, UNTIL] <= version:
            old[slot, UNTIL] = 0
            fence()
            for j in range(old.shape[1]):
                old[slot, j] = 0
