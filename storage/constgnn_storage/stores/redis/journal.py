"""A batch across partitions, whole or not at all: journal its steps, commit, and then apply them.

Each step moves its partition's stamp from one value to the next and runs only at the first. So any number of
processes may apply a journal at once, again or late, with or without the lease, and each step counts once.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import islice

import hiredis

from constgnn_storage.errors import Unavailable
from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import HOME, GraphKeys
from constgnn_storage.stores.redis.lease import Lease
from constgnn_storage.stores.redis.link import Call, Command, Link, pack
from constgnn_storage.stores.redis.manifest import Manifest, decode, lost_writes, stamp_version
from constgnn_storage.stores.redis.steps import guarded, in_steps, stamped, witnessed

_PATIENCE_SECONDS = 0.25
_POLL_SECONDS = 0.002
_STEPS_AT_ONCE = 16


def settled(link: Link, keys: GraphKeys, *, patient: bool) -> Manifest | None:
    """The newest version, once every partition holds it. A patient caller first gives its writer a moment."""
    content, ball, pending = link.ask_primary(HOME, "MGET", keys.manifest, keys.ball, keys.pending)
    if content is None:
        return None
    manifest = decode(keys.name, content, ball)
    deadline = time.monotonic() + _PATIENCE_SECONDS * patient
    while pending is not None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if link.ask(HOME, "GET", keys.pending) != pending:
            return manifest
    if pending is not None:
        _apply(link, manifest, pending, _journalled(link, keys, pending))
    return manifest


def commit(
    lease: Lease, old: Manifest, new: Manifest, writes: Sequence[Iterable[Command]], home: Iterable[Command]
) -> None:
    """Take each partition from `old` to `new` by its `writes`. `home` runs at the moment of commitment."""
    link, keys = lease.link, lease.keys
    calls: list[Call] = [(part.number, ("GET", part.stamp)) for part in old.parts]
    *stamps, leftovers = link.run([*calls, (HOME, ("EXISTS", keys.journal))])
    if set(stamps) != {old.stamp}:
        lease.write([], even_if_full=True)  # a writer that has lost its turn hears that instead
        raise lost_writes(keys.name)
    if leftovers:  # of a batch that was never committed, perhaps for want of memory
        lease.write([("UNLINK", keys.journal)], even_if_full=True)
    steps: list[Call] = []
    for part, commands in zip(old.parts, writes, strict=True):
        groups = list(in_steps(commands))
        stamps = [old.stamp, *(b"%s+%d" % (old.stamp, done) for done in range(1, len(groups))), new.stamp]
        for before, group, after in zip(stamps, groups, stamps[1:], strict=False):
            steps.append((part.number, stamped(part.stamp, before, group, after)))

    pending = b"%s:%d" % (new.stamp, len(steps))
    *early, last = in_steps(
        ("HSET", keys.journal, b"%s:%d" % (new.stamp, index), pack((number, *words)))
        for index, (number, words) in enumerate(steps)
    )
    for entries in early:
        lease.write(entries)
    # A slot that is being migrated refuses a missing key. That must happen before the script's first write.
    lease.write([("EXISTS", keys.pending), *last, *home, (*new.publication(), keys.pending, pending)])
    _apply(link, new, pending, steps, lease.token)


def _journalled(link: Link, keys: GraphKeys, pending: bytes) -> Iterable[Call]:
    version, count = map(int, pending.split(b":"))
    for start in range(0, count, _STEPS_AT_ONCE):
        fields = (f"{version}:{index}" for index in range(start, min(start + _STEPS_AT_ONCE, count)))
        entries = link.ask(HOME, "HMGET", keys.journal, *fields)
        if None in entries:  # another process has finished it
            return
        reader = hiredis.Reader()
        for entry in entries:
            reader.feed(entry)
            number, *words = reader.gets()
            yield int(number), tuple(words)


def _apply(
    link: Link, manifest: Manifest, pending: bytes, steps: Iterable[Call], token: bytes | None = None
) -> None:
    """`token` is the lease of the batch's own writer, who must learn whether it was this batch that landed.

    After a failover the server may be a replica that never saw the commit, and must not take its steps.
    """
    keys, remaining = GraphKeys(manifest.info.name), iter(steps)
    witnesses = {keys.pending: pending} | ({keys.lease: token} if token else {})

    def call(number: int, step: Command) -> Call:
        near = number == HOME or not link.address.cluster  # a script in a cluster sees one slot only
        return number, (*scripts.GUARDED_ANYWAY, *(witnessed(step, witnesses) if near else step))

    while some := list(islice(remaining, _STEPS_AT_ONCE)):
        link.run([call(*step) for step in some])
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
