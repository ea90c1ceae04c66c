"""What is known of a graph as a whole. It is one JSON property, so a reader never sees half of a change."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.formats import check_format, taking_all
from constgnn_storage.graph.oracles import Ball, GraphInfo
from constgnn_storage.stores.codec import GRAPH_FORMAT, GRAPH_FORMATS, decode_info, encode_info
from constgnn_storage.stores.neo4j.layout import Layout
from constgnn_storage.stores.neo4j.source import Kind, Source

_SOURCE = ("label", "type", "direction", "id", "features", "missing")
_FURTHER = ("weight", "counted", "kinds", "types", "renames", "ends")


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
        ball = [self.info.ball.radius, *self.info.ball.centre.tolist()]
        info = {"name": self.info.name, "ball": ball, **encode_info(self.info)}
        rest = {"layout": encode_layout(self.layout), "numbering": self.numbering, "ready": self.ready}
        return json.dumps({"format": GRAPH_FORMAT, "info": info, **rest})


@lru_cache(maxsize=256)
def decode(name: str, text: str) -> Record:
    try:
        with taking_all(what := f"graph {name!r}", json.loads(text)) as parts:
            check_format(what, parts.pop("format"), GRAPH_FORMATS)
            described = parts.pop("info")
            info = decode_info(described.pop("name"), _ball(*described.pop("ball")), described)
            layout = decode_layout(name, parts.pop("layout"))
            return Record(info, layout, parts.pop("numbering"), parts.pop("ready"))
    except (ValueError, KeyError, TypeError) as error:
        raise Unavailable(f"the ConstgnnGraph node of graph {name!r} is damaged: restore it") from error


def encode_layout(layout: Layout) -> dict[str, Any]:
    source = layout.source
    values = source.label, source.type, source.direction, source.id, source.features, source.missing
    further = source.weight, source.counted, source.kinds, source.types, source.renames, source.ends
    stored = {
        "stem": layout.stem,
        "source": dict(zip(_SOURCE, values, strict=True)) | _given(zip(_FURTHER, further, strict=True)),
        "attached": layout.attached,
        "lengths": layout.lengths,
        "integer_ids": layout.integer_ids if source.kinds else bool(layout.integer_ids),
    }
    return stored | _given([("columns", layout.columns), ("reverses", layout.reverses)])


def _given(parts: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {name: part for name, part in parts if part}


def decode_layout(name: str, stored: dict[str, Any]) -> Layout:
    what = f"graph {name!r}"
    with taking_all(what, stored) as parts, taking_all(what, parts.pop("source")) as inner:
        label, kind, direction, id_property, features, missing = map(inner.pop, _SOURCE)
        weight, counted, kinds, types, renames, ends = (inner.pop(part, ()) for part in _FURTHER)
        further = tuple(Kind(own, key, tuple(names)) for own, key, names in kinds), tuple(types)
        rest = weight or None, bool(counted), *further, tuple(map(tuple, renames)), tuple(map(tuple, ends))
        return Layout(
            stem=parts.pop("stem"),
            source=Source(label, kind, direction, id_property, tuple(features), missing, *rest),
            attached=parts.pop("attached"),
            lengths=tuple(parts.pop("lengths")),
            integer_ids=parts.pop("integer_ids"),
            columns=tuple(parts.pop("columns", ())),
            reverses=tuple(parts.pop("reverses", ())),
        )


@lru_cache(maxsize=256)
def _ball(radius: float, *centre: float) -> Ball:
    """One object for as long as the ball is unchanged: plans are cached on its identity."""
    return Ball(np.array(centre, np.float64), radius)
