"""A batch's effects as the log keeps them: a line of JSON, then the arrays that it lists.

The names here are stored: "The log" in docs/reference/graph-format.md.
"""

import json
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_storage.errors import Unavailable
from constgnn_storage.formats import check_format, taking_all
from constgnn_storage.graph.columns import FEATURES, SUMS, Rows
from constgnn_storage.graph.oracles import Ball
from constgnn_storage.stores.codec import GRAPH_FORMAT, GRAPH_FORMATS, decode_info, encode_info
from constgnn_storage.writes import Effects

_ALIGN = 8
_FIRST_COLUMNS = {FEATURES: ("featured", "features"), SUMS: ("summed", "sums", "unsummed")}


def encode_batch(effects: Effects) -> list[memoryview]:
    """The batch is these pieces end to end. They share the effects' memory."""
    info = effects.info
    arrays: dict[str, NDArray[Any]] = {
        "centre": info.ball.centre,
        "named": effects.named,
        "degrees": effects.degrees,
        "placed": effects.placed,
        "unlinked": effects.unlinked,
    }
    if info.edge_columns:
        arrays |= {"valued": effects.recorded, "values": effects.records}
    if info.events:
        held = [value or b"" for value in effects.entries.values()]
        arrays["entry_ends"] = np.fromiter(map(len, held), np.int64, len(held)).cumsum()
        arrays["entry_values"] = np.frombuffer(b"".join(held), np.uint8)
    for name, column in info.columns.items():
        vertices, values, cleared = effects.rows[name]
        values = np.asarray(values, column.dtype).reshape(len(vertices), column.width)
        arrays.update(zip(_arrays_of(name), (vertices, values, cleared), strict=False))
    header = {
        "format": GRAPH_FORMAT,
        "info": {"name": info.name, "ball": info.ball.radius, **encode_info(info)},
        "old_nodes": effects.old_nodes,
        "ids": effects.ids,
        "removed_ids": effects.removed_ids,
        **({"entry_keys": list(effects.entries)} if info.events else {}),
        "arrays": [(name, array.dtype.str, array.shape) for name, array in arrays.items()],
    }
    parts = [
        memoryview(json.dumps(header).encode() + b"\n"),
        *(array.ravel().view(np.uint8).data for array in arrays.values()),
    ]
    return [piece for part in parts for piece in (part, memoryview(bytes(-part.nbytes % _ALIGN)))]


def decode_batch(name: str, content: bytearray) -> Effects:
    """The graph takes `name`, that of its folder, whatever it was called when the batch was logged.

    The arrays share the memory of `content`.
    """
    what = f"graph {name!r}"
    try:
        end = content.index(b"\n") + 1
        with taking_all(what, json.loads(content[:end])) as parts:
            check_format(what, parts.pop("format"), GRAPH_FORMATS)
            for key, dtype, shape in parts.pop("arrays"):
                end += -end % _ALIGN
                parts[key] = np.frombuffer(content, dtype, prod(shape), end).reshape(shape)
                end += parts[key].nbytes
            described = parts.pop("info")
            del described["name"]
            info = decode_info(name, Ball(parts.pop("centre").copy(), described.pop("ball")), described)
            for unused in (each for index in info.indexes if index.outdated for each in index.columns):
                for key in _arrays_of(unused):
                    parts.pop(key, None)
            return Effects(
                info=info,
                old_nodes=parts.pop("old_nodes"),
                named=parts.pop("named"),
                ids=parts.pop("ids"),
                removed_ids=parts.pop("removed_ids"),
                degrees=parts.pop("degrees"),
                placed=parts.pop("placed"),
                unlinked=parts.pop("unlinked"),
                rows={column: Rows(*map(parts.pop, _arrays_of(column))) for column in info.columns},
                recorded=parts.pop("valued") if info.edge_columns else np.empty((0, 2), np.int64),
                records=parts.pop("values").view(np.uint8)
                if info.edge_columns
                else info.edge_columns.blank(0),
                entries=_entries(*map(parts.pop, ("entry_keys", "entry_ends", "entry_values")))
                if info.events
                else {},
            )
    except (ValueError, KeyError, TypeError) as error:
        raise Unavailable("a logged batch is damaged: restore the graph from a backup") from error


def _entries(keys: list[str], ends: NDArray[Any], values: NDArray[Any]) -> dict[str, bytes | None]:
    content, spans = values.tobytes(), pairwise([0, *ends.tolist()])
    return {key: content[start:end] or None for key, (start, end) in zip(keys, spans, strict=True)}


def _arrays_of(column: str) -> tuple[str, ...]:
    return _FIRST_COLUMNS.get(column) or (f"{column}.vertices", f"{column}.values", f"{column}.cleared")
