"""The values that name a graph's current generation and version. Setting them publishes a version."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.formats import check_format, taking_all
from constgnn_storage.graph.oracles import Ball, GraphInfo
from constgnn_storage.stores.codec import GRAPH_FORMAT, GRAPH_FORMATS, decode_info, encode_info
from constgnn_storage.stores.redis.keys import GraphKeys, Partition, partitions_of
from constgnn_storage.stores.redis.link import Command


@dataclass(frozen=True)
class Manifest:
    info: GraphInfo
    generation: int
    partitions: int

    @cached_property
    def parts(self) -> tuple[Partition, ...]:
        return partitions_of(self.info.name, self.generation, self.partitions)

    @cached_property
    def stamp(self) -> bytes:
        """What a partition's stamp holds while the partition is at exactly this version."""
        return b"%d" % self.info.version

    def publication(self) -> Command:
        keys, ball = GraphKeys(self.info.name), self.info.ball
        fields = {
            "format": GRAPH_FORMAT,
            "generation": self.generation,
            "partitions": self.partitions,
        }
        content = json.dumps(fields | {"info": encode_info(self.info)})
        packed = np.append(ball.centre, ball.radius).astype("<f8").tobytes()
        return "MSET", keys.manifest, content, keys.ball, packed, keys.version, self.stamp


@lru_cache(maxsize=256)
def decode(name: str, content: bytes, ball: bytes) -> Manifest:
    try:
        with taking_all(what := f"graph {name!r}", json.loads(content)) as parts:
            check_format(what, parts.pop("format"), GRAPH_FORMATS)
            info = decode_info(name, _ball(ball), parts.pop("info"))
            return Manifest(info, parts.pop("generation"), parts.pop("partitions"))
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise Unavailable(
            f"the manifest of graph {name!r} is damaged: restore Redis from a backup"
        ) from error


@lru_cache(maxsize=256)
def _ball(packed: bytes) -> Ball:
    """One object for as long as the ball is unchanged, since plans are cached on its identity."""
    values = np.frombuffer(packed, "<f8")
    return Ball(values[:-1].copy(), float(values[-1]))


def stamp_version(stamp: bytes) -> int:
    """The last version that a partition has applied whole."""
    return int(stamp.rstrip(b"!").partition(b"+")[0])


def lost_writes(name: str) -> Unavailable:
    return Unavailable(
        f"the partitions of graph {name!r} disagree on its version, so a Redis node has lost writes: "
        "restore it from a backup, or load again with --replace"
    )
