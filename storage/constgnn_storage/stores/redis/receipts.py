"""The batch ids of a graph: a sorted set keeps their order, and a hash the rest of each receipt."""

from collections.abc import Iterator, Sequence

from constgnn_storage.graph.receipts import REMEMBERED_BATCHES, Receipt
from constgnn_storage.stores.redis.keys import HOME, GraphKeys
from constgnn_storage.stores.redis.lease import Lease
from constgnn_storage.stores.redis.link import Command, Link
from constgnn_storage.stores.redis.steps import in_commands, in_steps


def find(link: Link, keys: GraphKeys, batch_id: str) -> Receipt | None:
    place, rest = link.run(
        [(HOME, ("ZSCORE", keys.batches, batch_id)), (HOME, ("HGET", keys.receipts, batch_id))]
    )
    return None if place is None else _decode(batch_id, rest)


def read_all(link: Link, keys: GraphKeys) -> list[Receipt]:
    ids = link.ask(HOME, "ZRANGE", keys.batches, 0, -1)
    parts = link.run([(HOME, command) for command in in_commands(("HMGET", keys.receipts), ids)])
    rests = (rest for part in parts for rest in part)
    return [_decode(batch_id.decode(), rest) for batch_id, rest in zip(ids, rests, strict=True)]


def adding(link: Link, keys: GraphKeys, receipt: Receipt, version: int) -> list[Command]:
    """The commands that remember one more batch, and forget the oldest."""
    newest, oldest = link.run(
        [
            (HOME, ("ZRANGE", keys.batches, -1, -1, "WITHSCORES")),
            (HOME, ("ZRANGE", keys.batches, 0, -REMEMBERED_BATCHES)),
        ]
    )
    first = int(newest[1]) + 1 if newest else 0
    forget = [*in_commands(("ZREM", keys.batches), oldest), *in_commands(("HDEL", keys.receipts), oldest)]
    return [*_keeping((keys.batches, keys.receipts), [receipt], version, first), *forget]


def drafted(lease: Lease, receipts: Sequence[Receipt], version: int) -> list[Command]:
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
