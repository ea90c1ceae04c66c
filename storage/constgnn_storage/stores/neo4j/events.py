"""The properties of a user's relationships that become the ids, features and times of edges in a mirror."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.types import LARGEST_WEIGHT
from constgnn_storage.stores.neo4j.connection import escape
from constgnn_storage.stores.neo4j.source import check_token, numbers_in
from constgnn_storage.times import seconds_of
from constgnn_storage.writes.changes import check_id


class EventProperties(NamedTuple):
    id: str | None = None
    features: Sequence[str] = ()
    time: str | None = None

    def cypher(self) -> str:
        """A list of their values on the relationship `r`."""
        names = self.id, self.time, *self.features
        values = ("null" if name is None else f"r.{escape(check_token(name))}" for name in names)
        return f"[{', '.join(values)}]"

    def rows(self, values: list[list[Any]], data: GraphData) -> EventRows:
        ids, times, features = [], [], list[list[Any]]()
        for at, (name, time, *parts) in enumerate(values):
            try:
                if self.id and type(name) not in (str, int):
                    raise ValueError(f"{self.id!r} is {name!r:.80}, and an id is text or an integer")
                ids.append(check_id(str(name), "edge id") if self.id else "")
                times.append(_seconds(self.time, time) if self.time else math.nan)
                features.append(row := [each for part in parts for each in numbers_in(part) or [part]])
                finite = all(type(each) in (int, float, bool) and abs(each) <= LARGEST_WEIGHT for each in row)
                if not finite or len(row) != len(features[0]):
                    raise ValueError(
                        f"the features are {row!r:.80}, and must be as many finite numbers on each"
                    )
            except ValueError as cause:
                near, far = (data.ids[int(side[at])].as_py() for side in (data.sources, data.targets))
                raise InvalidRequest(f"on the relationship between {near!r} and {far!r}, {cause}") from None
        matrix = np.array(features, np.float32).reshape(len(values), len(features[0]) if features else 0)
        return EventRows(matrix, np.array(times), pa.array(ids, pa.large_string()), self.time is not None)


def _seconds(name: str, value: Any) -> float:
    if type(value) in (int, float) and math.isfinite(value):
        return float(value)
    moment = value.to_native() if hasattr(value, "to_native") else value
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        return seconds_of(str(moment))
    except ValueError as cause:
        raise ValueError(f"{name!r} is {value!r:.80}, which {cause}") from None
