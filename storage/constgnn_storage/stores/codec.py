"""A graph's description as every store keeps it. The names here are stored:
docs/reference/graph-format.md.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from constgnn_storage.formats import check_format, not_known, taking_all
from constgnn_storage.graph.columns import DTYPES, Column, EdgeColumns
from constgnn_storage.graph.events import Events
from constgnn_storage.graph.fields import as_text, from_text
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Ball, GraphInfo
from constgnn_storage.graph.types import NodeType, Relation
from constgnn_storage.stores.old_formats import brought_up_to_date

GRAPH_FORMATS = (1, 2, 3)
GRAPH_FORMAT = 3
"""The one that is written."""
_INDEX_FORMAT = 4
_INDEX = ("model", "model_version", "layers", "tolerance", "automatic", "build")
_TYPE = ("name", "features", "nodes", "radius", "radius_limit")
_EVENTS = ("widths", "timed", "count", "pairs", "window", "clock", "drop_idle", "maybe_weights")
_RELATION = ("source", "name", "target", "reverse", "edges")


def encode_info(info: GraphInfo) -> dict[str, Any]:
    """All but the name and the ball, which each store keeps in its own way."""
    stored: dict[str, Any] = {
        "version": info.version,
        **({"seed": info.seed} if info.seed_was_shown else {"secret": f"{info.seed:x}"}),
        "directed": info.directed,
        "nodes": info.nodes,
        "edges": info.edges,
        "radius_limit": info.radius_limit,
        "mean_threshold": info.mean_threshold,
    }
    columns = list(map(_encode_column, info.extra_columns))
    indexes = [_encode_index(index) for index in info.indexes]
    further = {"columns": columns, "indexes": indexes, "weighted": info.weighted, "counted": info.counted}
    further |= {"removed": info.removed, "adj_t": info.adj_t}
    further["edge_columns"] = list(map(_encode_column, info.edge_columns))
    further["types"] = [dict(zip(_TYPE, each, strict=True)) for each in info.types]
    further["relations"] = [dict(zip(_RELATION, each, strict=True)) for each in info.relations]
    further["events"] = info.events and {name: getattr(info.events, name) for name in _EVENTS}
    further["fields"], further["edge_fields"] = (
        as_text(info.fields),
        info.events and as_text(info.events.fields),
    )
    return stored | {name: part for name, part in further.items() if part}


def decode_info(name: str, ball: Ball, stored: Mapping[str, Any]) -> GraphInfo:
    what = f"graph {name!r}"
    with taking_all(what, brought_up_to_date(stored)) as parts:
        info = GraphInfo(
            name=name,
            version=parts.pop("version"),
            seed_was_shown=(shown := "secret" not in parts),
            seed=parts.pop("seed") if shown else int(parts.pop("secret"), 16),
            directed=parts.pop("directed"),
            nodes=parts.pop("nodes"),
            edges=parts.pop("edges"),
            ball=ball,
            radius_limit=parts.pop("radius_limit"),
            mean_threshold=parts.pop("mean_threshold"),
            extra_columns=tuple(_decode_column(what, column) for column in parts.pop("columns", ())),
            indexes=tuple(_decode_index(what, index) for index in parts.pop("indexes", ())),
            types=tuple(NodeType(*_fields(what, each, _TYPE)) for each in parts.pop("types", ())),
            relations=tuple(Relation(*_fields(what, each, _RELATION)) for each in parts.pop("relations", ())),
            edge_columns=EdgeColumns(_decode_column(what, each) for each in parts.pop("edge_columns", ())),
            weighted=parts.pop("weighted", False),
            counted=parts.pop("counted", False),
            removed=parts.pop("removed", 0),
            adj_t=parts.pop("adj_t", False),
            events=_decode_events(what, parts.pop("events"), parts.pop("edge_fields", ""))
            if "events" in parts
            else None,
            fields=from_text(parts.pop("fields", "")),
        )
    outdated = [index for index in info.indexes if index.outdated]
    return info.outdating(outdated) if outdated else info


def _fields(what: str, stored: Mapping[str, Any], names: tuple[str, ...]) -> list[Any]:
    with taking_all(what, stored) as parts:
        return [parts.pop(name) for name in names]


def _decode_events(what: str, stored: Mapping[str, Any], fields: str) -> Events:
    widths, timed, *rest = _fields(what, stored, _EVENTS)
    return replace(Events(tuple(widths), tuple(timed), *rest), fields=from_text(fields))


def _encode_column(column: Column) -> dict[str, Any]:
    return {"name": column.name, "dtype": column.dtype, "width": column.width}


def _decode_column(what: str, stored: Mapping[str, Any]) -> Column:
    with taking_all(what, stored) as parts:
        if parts["dtype"] not in DTYPES:
            raise not_known(what, parts["dtype"])
        return Column(parts.pop("name"), parts.pop("dtype"), parts.pop("width"))


def _encode_index(index: Index) -> dict[str, Any]:
    stored = {name: getattr(index, name) for name in (*_INDEX, "drift", "precise")}
    return {"format": _INDEX_FORMAT, **stored, **({"outdated": True} if index.outdated else {})}


def _decode_index(what: str, stored: Mapping[str, Any]) -> Index:
    with taking_all(what, stored) as parts:
        check_format(f"an index of {what}", parts.pop("format"), [_INDEX_FORMAT])
        fields: list[Any] = [*map(parts.pop, _INDEX), parts.pop("drift", None), parts.pop("precise", False)]
        fields.append(parts.pop("outdated", False))
        return Index(*fields)
