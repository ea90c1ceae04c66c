"""Reading the descriptions that earlier releases stored: docs/reference/graph-format.md. Nothing writes
them.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from constgnn_storage.graph.weights import WEIGHT_COLUMNS

_OLD_INDEXES = (1, 2, 3)


def brought_up_to_date(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A description with the parts that it would have today. One of today's stays as it is."""
    parts = dict(stored)
    if "edge_columns" not in parts and (parts.get("weighted") or parts.get("counted")):
        parts["edge_columns"] = list(map(asdict, WEIGHT_COLUMNS))
    if "indexes" in parts:
        parts["indexes"] = [
            _outdated(each) if each["format"] in _OLD_INDEXES else each for each in parts["indexes"]
        ]
    return parts


def _outdated(index: Mapping[str, Any]) -> dict[str, Any]:
    """A `history` lists removed ids, which must not be stored again."""
    kept = {name: part for name, part in index.items() if name != "history"}
    return kept | {"format": 4, "outdated": True}
