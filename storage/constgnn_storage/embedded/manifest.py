"""The small file that names a graph's current generation. Replacing it publishes a version."""

import json

import numpy as np

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph import Ball, GraphInfo

FORMAT = 1
_PLAIN_FIELDS = ("version", "seed", "directed", "nodes", "edges", "radius_limit", "mean_threshold")


def encode(info: GraphInfo, generation: str) -> bytes:
    fields = {field: getattr(info, field) for field in _PLAIN_FIELDS}
    ball = {"radius": info.ball.radius, "centre": info.ball.centre.tolist()}
    return json.dumps({"format": FORMAT, "generation": generation, **fields, **ball}).encode()


def decode(name: str, content: bytes) -> tuple[GraphInfo, str]:
    try:
        fields = json.loads(content)
        if fields["format"] != FORMAT:
            raise Unavailable(
                f"graph {name!r} is stored in format {fields['format']}, and this release reads format "
                f"{FORMAT}: upgrade constgnn"
            )
        ball = Ball(np.array(fields["centre"], np.float64), fields["radius"])
        plain = {field: fields[field] for field in _PLAIN_FIELDS}
        return GraphInfo(name=name, ball=ball, **plain), fields["generation"]
    except (ValueError, KeyError, TypeError) as error:
        raise Unavailable(
            f"the manifest of graph {name!r} is damaged: restore its folder, or delete it and load again"
        ) from error
