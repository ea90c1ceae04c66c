"""One round trip to Redis, through the store's link and through a pipeline of redis-py.

Needs the `dev` extra.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import redis

from constgnn_storage.stores.redis.keys import tag
from constgnn_storage.stores.redis.link import Call, Link
from constgnn_storage.stores.redis.url import parse_url
from workload import print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.redis_servers import deployment

ROWS, ROW = 256, bytes(512)


def pipelined(client: Any, calls: list[Call]) -> None:
    """A cluster's pipeline takes MGET only when it is told the node."""
    with client.pipeline(transaction=False) as pipeline:
        for partition, command in calls:
            nodes = (
                {"target_nodes": client.get_node_from_key(tag(partition))}
                if hasattr(client, "get_nodes")
                else {}
            )
            pipeline.execute_command(*command, **nodes)
        pipeline.execute()


def microseconds(*sides: Callable[[], object]) -> list[float]:
    """The median of each, taken in turns."""
    spent = np.empty((1000, len(sides)))
    for row in spent:
        for at, side in enumerate(sides):
            start = time.perf_counter()
            side()
            row[at] = time.perf_counter() - start
    return list(1e6 * np.median(spent, axis=0))


def main() -> None:
    print(processor())
    print_row("", "link µs", "pipeline µs", "ratio")
    for primaries, partitions, kind in (1, 1, redis.Redis), (3, 16, redis.RedisCluster):
        with deployment(primaries) as started, kind(host="127.0.0.1", port=started.servers[0].port) as client:
            link = Link(parse_url(started.url))
            keys = [
                [b"{%s}%d" % (tag(part), row) for row in range(ROWS // partitions)]
                for part in range(partitions)
            ]
            link.run([(part, ("SET", key, ROW)) for part, some in enumerate(keys) for key in some])
            for rows, calls in (
                (1, [(0, ("MGET", keys[0][0]))]),
                (ROWS, [(part, ("MGET", *some)) for part, some in enumerate(keys)]),
            ):
                ours, theirs = microseconds(partial(link.run, calls), partial(pipelined, client, calls))
                print_row(
                    f"{primaries} primaries, {rows} rows", round(ours), round(theirs), f"{theirs / ours:.1f}x"
                )
            link.close()


if __name__ == "__main__":
    main()
