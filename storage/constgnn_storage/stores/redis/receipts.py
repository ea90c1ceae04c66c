"""The batch ids of a graph: a sorted set keeps their order, and a hash the rest of each receipt."""

from collections.abc import Iterator, Sequence

from constgnn_storage.graph.receipts import REMEMBERED_BATCHES, Receipt
from constgnn_storage.stores.redis.keys import HOME, GraphKeys
from constgnn_storage.stores.redis.lease import Lease
from constgnn_storage.stores.redis.link import Command, Link
from constgnn_storage.stores.redis.steps import in_commands, in_steps


def read_receipts(link: Link, keys: GraphKeys, batch_ids: Sequence[str] | None) -> list[Receipt]:
    if batch_ids is None:
        return _read_all(link, keys)
    places, rests = link.run(
        [(HOME, ("ZMSCORE", keys.batches, *batch_ids)), (HOME, ("HMGET", keys.receipts, *batch_ids))]
    )
    found = zip(batch_ids, places, rests, strict=True)
    return [_decode(batch_id, rest) for batch_id, place, rest in found if place is not None]


def _read_all(link: Link, keys: GraphKeys) -> list[Receipt]:
    ids = link.ask(HOME, "ZRANGE", keys.batches, 0, -1)
    parts = link.run([(HOME, command) for command in in_commands(("HMGET", keys.receipts), ids)])
    rests = (rest for part in parts for rest in part)
    return [_decode(batch_id.decode(), rest) for batch_id, rest in zip(ids, rests, strict=True)]


def keep_receipts(link: Link, keys: GraphKeys, receipts: Sequence[Receipt], version: int) -> list[Command]:
    """The commands that remember more batches, and forget the oldest."""
    newest, oldest = link.run(
        [
            (HOME, ("ZRANGE", keys.batches, -1, -1, "WITHSCORES")),
            (HOME, ("ZRANGE", keys.batches, 0, len(receipts) - 1 - REMEMBERED_BATCHES)),
        ]
    )
    first = int(newest[1]) + 1 if newest else 0
    forget = [*in_commands(("ZREM", keys.batches), oldest), *in_commands(("HDEL", keys.receipts), oldest)]
    return [*_keeping((keys.batches, keys.receipts), receipts, version, first), *forget]


def draft_receipts(lease: Lease, receipts: Sequence[Receipt], version: int) -> list[Command]:
    """Write a copy's receipts in short steps. Returns the commands that make them the graph's."""
    keys = lease.keys
    for step in in_steps([("UNLINK", *keys.drafts), *_keeping(keys.drafts, receipts, version, 0)]):
        lease.write(step)
    own = keys.batches, keys.receipts
    # RENAME would be quicker, but could not be sent twice.
    return [("UNLINK", *own), *(("COPY", *pair) for pair in zip(keys.drafts, own, strict=True))]


def _keeping(
    keys: tuple[bytes, bytes], receipts: Sequence[Receipt], version: int, first: int
) -> Iterator[Command]:
    places = [(place, each.batch_id) for place, each in enumerate(receipts, first)]
    rests = [(each.batch_id, f"{version}:{each.digest}") for each in receipts]
    yield from in_commands(("ZADD", keys[0]), [word for pair in places for word in pair])
    yield from in_commands(("HSET", keys[1]), [word for pair in rests for word in pair])


def _decode(batch_id: str, rest: bytes | None) -> Receipt:
    version, _, digest = (rest or b"0").decode().partition(":")
    return Receipt(batch_id, digest, int(version))
