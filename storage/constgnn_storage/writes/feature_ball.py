"""The balls that hold the features, as a batch grows them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.features import distances, enclosing_ball
from constgnn_storage.graph.oracles import Ball, GraphInfo
from constgnn_storage.graph.types import type_of

_LONGEST = 1e18
"""Not much farther out, a squared length overflows float32, and no model can be served."""


def with_grown_balls(info: GraphInfo, upserts: Mapping[str, Floats]) -> GraphInfo:
    """A centre stays once the ball has a radius. Until then it is a node's features, which must not last."""
    if not upserts:
        return info
    nodes, rows = list(upserts), np.array(list(upserts.values()))
    if (lengths := distances(rows, np.zeros(info.width))).max() > max(_LONGEST, info.ball.extent):
        raise InvalidRequest(
            f"the features of node {nodes[lengths.argmax()]!r} have a length of {lengths.max():.3g}, "
            f"and past {_LONGEST:g} a model could overflow float32: correct them, or scale them down"
        )
    types, kinds = [], np.array([type_of(node, info.types) for node in nodes] if info.types else [])
    for number, each in enumerate(info.types):
        own = lengths * (kinds == number)
        radius = _grown(each.radius, each.radius_limit, nodes, own, f"type {each.name!r}")
        types.append(each._replace(radius=radius))
    ball = info.ball if info.nodes or info.types else enclosing_ball(rows)
    reach = distances(rows, ball.centre)
    radius = _grown(ball.radius if info.nodes else 0, info.radius_limit, nodes, reach, f"graph {info.name!r}")
    if info.nodes and radius and not (ball.radius or info.types):
        moved = enclosing_ball(np.vstack([ball.centre, rows], dtype=np.float32))
        if moved.radius <= (info.radius_limit or np.inf):
            return replace(info, ball=moved)
    return replace(info, ball=Ball(ball.centre, radius) if radius > ball.radius else ball, types=tuple(types))


def _grown(radius: float, limit: float | None, nodes: list[str], reach: Doubles, owner: str) -> float:
    if limit is not None and reach.max() > max(limit, radius):
        raise InvalidRequest(
            f"the features of node {nodes[reach.argmax()]!r} lie {reach.max():.6g} from the centre of "
            f"{owner}, beyond its radius limit of {limit:.6g}: correct them, or raise the limit with "
            "`constgnn limit`, which lets every sampled answer cost more"
        )
    return max(radius, float(reach.max()))
