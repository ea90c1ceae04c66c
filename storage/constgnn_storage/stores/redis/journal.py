"""A batch across partitions, whole or not at all: journal its steps, commit, and then apply them.

Each partition keeps its own steps and runs them from there, so they cross the network once. A step moves the
partition's stamp from one value to the next and runs only at the first. So any number of processes may apply
a batch at once, again or late, with or without the lease, and each step counts once.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgpack

from constgnn_storage.errors import Unavailable
from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import HOME, GraphKeys, Partition
from constgnn_storage.stores.redis.lease import Lease
from constgnn_storage.stores.redis.link import Call, Command, Link
from constgnn_storage.stores.redis.manifest import Manifest, decode, lost_writes, stamp_version
from constgnn_storage.stores.redis.old_formats import apply_central_journal
from constgnn_storage.stores.redis.steps import guarded, in_steps, stamping

_PATIENCE_SECONDS = 0.25
_POLL_SECONDS = 0.002


def settled(link: Link, keys: GraphKeys, *, patient: bool) -> Manifest | None:
    """The newest version, once every partition holds it. A patient caller first gives its writer a moment."""
    head = link.ask_primary(HOME, "MGET", keys.manifest, keys.ball, keys.pending)
    return settle(link, keys, head, patient=patient)


def settle(link: Link, keys: GraphKeys, head: list[Any], *, patient: bool) -> Manifest | None:
    """The same for a caller that has read the manifest, the ball and the pending batch."""
    content, ball, pending = head
    if content is None:
        return None
    manifest = decode(keys.name, content, ball)
    deadline = time.monotonic() + _PATIENCE_SECONDS * patient
    while pending is not None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if link.ask(HOME, "GET", keys.pending) != pending:
            return manifest
    if pending is not None:
        apply_central_journal(link, keys, pending)
        _apply(link, manifest, pending)
    return manifest


def commit(
    lease: Lease, old: Manifest, new: Manifest, writes: Sequence[Iterable[Command]], home: Iterable[Command]
) -> None:
    """Take each partition from `old` to `new` by its `writes`. `home` runs at the moment of commitment."""
    link, keys, pending = lease.link, lease.keys, b"%s/%s/" % (new.stamp, lease.token)
    _prepare(lease, old)
    near: list[Command] = []
    far: list[Call] = []
    for part, commands in zip(old.parts, writes, strict=True):
        for stamp, step in _steps(part, old.stamp, commands, new.stamp):
            entry = "HSET", part.journal, pending + stamp, step
            if link.beside_home(part.number):
                near.append(entry)
            else:
                far.append((part.number, (*scripts.GUARDED, *guarded(part.stamp, old.stamp, [entry]))))
    if not all(link.run(far)):
        raise _overtaken(lease)
    *early, last = in_steps(near)
    for entries in early:
        lease.write(entries)
    # A slot that is being migrated refuses a missing key. That must happen before the script's first write.
    lease.write([("EXISTS", keys.pending), *last, *home, (*new.publication(), keys.pending, pending)])
    _apply(link, new, pending, lease.token)


def _prepare(lease: Lease, old: Manifest) -> None:
    """Delete the steps of batches that were never committed, perhaps for want of memory."""
    asked = ((part.number, ("GET", part.stamp), ("HKEYS", part.journal)) for part in old.parts)
    replies = lease.link.run([(number, command) for number, *commands in asked for command in commands])
    if set(replies[::2]) != {old.stamp}:
        raise _overtaken(lease)
    if left := [(part, fields) for part, fields in zip(old.parts, replies[1::2], strict=True) if fields]:
        lease.write([], even_if_full=True)  # still the only writer, so none of those is a later one's
        lease.link.run([(part.number, ("HDEL", part.journal, *fields)) for part, fields in left])


def _overtaken(lease: Lease) -> Unavailable:
    lease.write([], even_if_full=True)  # a writer that has lost its turn hears that instead
    return lost_writes(lease.keys.name)


def _steps(
    part: Partition, first: bytes, commands: Iterable[Command], last: bytes
) -> Iterator[tuple[bytes, bytes]]:
    """The stamp at which each runs, and its commands. The Lua of Redis reads only MessagePack's strings."""
    groups = list(in_steps(commands))
    stamps = [first, *(b"%s+%d" % (first, done) for done in range(1, len(groups))), last]
    for before, group, after in zip(stamps, groups, stamps[1:], strict=False):
        ending = [("UNLINK", part.journal)] * (after == last)
        yield before, msgpack.packb(stamping(part.stamp, before, group, after) + ending, use_bin_type=False)


def _apply(link: Link, manifest: Manifest, pending: bytes, token: bytes | None = None) -> None:
    """`token` is the lease of the batch's own writer, who must learn whether it was this batch that landed.

    After a failover the server may be a replica that never saw the commit, and must not take its steps.
    """
    keys, behind = GraphKeys(manifest.info.name), list(manifest.parts)
    witnesses = {keys.pending: pending} | ({keys.lease: token} if token else {})

    def step(part: Partition) -> Call:
        seen = witnesses if link.beside_home(part.number) else {}
        return part.number, (
            *scripts.STEP,
            2 + len(seen),
            part.stamp,
            part.journal,
            *seen,
            pending,
            *seen.values(),
        )

    while behind:
        behind = [part for part, more in zip(behind, link.run(list(map(step, behind))), strict=True) if more]
    calls: list[Call] = [(part.number, ("GET", part.stamp)) for part in manifest.parts]
    *stamps, (still_pending, holder) = link.run([*calls, (HOME, ("MGET", keys.pending, keys.lease))])
    applied = all(stamp is not None and stamp_version(stamp) >= manifest.info.version for stamp in stamps)
    if token and (holder != token or not (applied or still_pending == pending)):
        raise Unavailable(
            f"a batch for graph {keys.name!r} may not have landed, since Redis failed over or this writer "
            "was too slow: send it again"
        )
    if applied:
        finish = guarded(keys.pending, pending, [("UNLINK", keys.journal, keys.pending)])
        link.ask(HOME, *scripts.GUARDED_ANYWAY, *finish)
    elif still_pending == pending:  # otherwise the graph was replaced or dropped
        raise lost_writes(keys.name)
