"""What is known of a graph as a whole. It is one JSON property, so a reader never sees half of a change."""

import json
import secrets
from dataclasses import asdict, dataclass, field, fields
from functools import lru_cache
from typing import Any

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.oracles import Ball, GraphInfo
from constgnn_storage.stores.neo4j.layout import Layout
from constgnn_storage.stores.neo4j.source import Source

FORMAT = 1


def new_number() -> int:
    """53 random bits: the most that every JSON reader keeps exactly."""
    return secrets.randbits(53)


@dataclass(frozen=True)
class Record:
    info: GraphInfo
    layout: Layout
    numbering: int = field(default_factory=new_number)
    """Changes whenever a vertex number may have come to mean another node."""
    ready: bool = True
    """False while `attach` is part way through a long repair."""

    def encode(self) -> str:
        info = {each.name: getattr(self.info, each.name) for each in fields(self.info)}
        info["ball"] = [self.info.ball.radius, *self.info.ball.centre.tolist()]
        rest = {"layout": asdict(self.layout), "numbering": self.numbering, "ready": self.ready}
        return json.dumps({"format": FORMAT, "info": info, **rest})


@lru_cache(maxsize=256)
def decode(name: str, text: str) -> Record:
    try:
        stored = json.loads(text)
        if stored["format"] != FORMAT:
            raise Unavailable(
                f"graph {name!r} is stored in format {stored['format']}, and this release reads format "
                f"{FORMAT}: upgrade constgnn"
            )
        info = GraphInfo(**stored["info"] | {"ball": _ball(*stored["info"]["ball"])})
        return Record(info, decode_layout(stored["layout"]), stored["numbering"], stored["ready"])
    except (ValueError, KeyError, TypeError) as error:
        raise Unavailable(f"the ConstgnnGraph node of graph {name!r} is damaged: restore it") from error


def decode_layout(stored: dict[str, Any]) -> Layout:
    source = Source(**stored["source"] | {"features": tuple(stored["source"]["features"])})
    return Layout(stored["stem"], source, stored["attached"], tuple(stored["lengths"]), stored["integer_ids"])


@lru_cache(maxsize=256)
def _ball(radius: float, *centre: float) -> Ball:
    """One object for as long as the ball is unchanged: plans are cached on its identity."""
    return Ball(np.array(centre, np.float64), radius)
