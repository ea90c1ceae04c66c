"""Every operation, once. The routes, their OpenAPI entries, the keys that they need and `Local` follow."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel

from constgnn.operations import (
    changes,
    classes,
    edges,
    embeddings,
    explanations,
    listings,
    neighbors,
    plans,
    random_balls,
    scores,
)
from constgnn.operations.schemas.assuming import EmbedNodeBody, EmbedNodesBody
from constgnn.operations.schemas.classes import (
    EstimateBody,
    EstimateReply,
    GraphBody,
    GraphReply,
    NodeBody,
    NodeReply,
    NodesBody,
    NodesReply,
)
from constgnn.operations.schemas.edges import EdgesBody, EdgesReply
from constgnn.operations.schemas.embeddings import (
    BatchReply,
    Body,
    EmbedBody,
    EmbedReply,
    PlanReply,
)
from constgnn.operations.schemas.explanations import ExplainBody, ExplainReply
from constgnn.operations.schemas.scores import ScoreBody, ScoreReply
from constgnn.operations.schemas.stores import (
    ChangesBody,
    ChangesReply,
    CreateBody,
    Examples,
    GraphEntry,
    Graphs,
    Models,
    NeighborsQuery,
    NeighborsReply,
    SettingsBody,
)


class Access(Enum):
    ASK = "it returns `Work` for the device, whose task states its cost"
    LOOK = "it reads what is stored, and returns the reply"
    WRITE = "it changes what is stored, and returns the reply"


class Operation(NamedTuple):
    run: Callable[..., Any]
    """Takes the engine, any body, and any name from the path. OpenAPI shows its name and docstring."""
    body: type[Body] | None
    """That of a GET travels in the URL, and holds the names from the path too."""
    reply: type[BaseModel] | None
    access: Access
    tag: str


ASK, LOOK, WRITE = Access
_EMBED, _CLASSES = "embeddings", "classes and parameters"
OPERATIONS = {
    "POST /embed/{node}": Operation(embeddings.embed_node, EmbedNodeBody, EmbedReply, ASK, _EMBED),
    "POST /embed": Operation(embeddings.embed_nodes, EmbedNodesBody, BatchReply, ASK, _EMBED),
    "POST /score": Operation(scores.score, ScoreBody, ScoreReply, ASK, _EMBED),
    "POST /plan": Operation(plans.plan, EmbedBody, PlanReply, ASK, _EMBED),
    "POST /classify-graph": Operation(random_balls.classify_graph, GraphBody, GraphReply, ASK, _CLASSES),
    "POST /classify-node/{node}": Operation(classes.classify_node, NodeBody, NodeReply, ASK, _CLASSES),
    "POST /classify-node": Operation(classes.classify_nodes, NodesBody, NodesReply, ASK, _CLASSES),
    "POST /classify-edge": Operation(edges.classify_edges, EdgesBody, EdgesReply, ASK, _CLASSES),
    "POST /explain": Operation(explanations.explain, ExplainBody, ExplainReply, ASK, _CLASSES),
    "POST /estimate/{parameter}": Operation(
        random_balls.estimate, EstimateBody, EstimateReply, ASK, _CLASSES
    ),
    "POST /graphs/{graph}/changes": Operation(
        changes.change_graph, ChangesBody, ChangesReply, WRITE, "changes"
    ),
    "PUT /graphs/{graph}": Operation(changes.create_graph, CreateBody, GraphEntry, WRITE, "changes"),
    "PATCH /graphs/{graph}": Operation(changes.configure_graph, SettingsBody, GraphEntry, WRITE, "changes"),
    "DELETE /graphs/{graph}": Operation(changes.drop_graph, None, None, WRITE, "changes"),
    "GET /graphs": Operation(listings.graphs, None, Graphs, LOOK, "listings"),
    "GET /models": Operation(listings.models, None, Models, LOOK, "listings"),
    "GET /graphs/{graph}/examples": Operation(listings.examples, None, Examples, LOOK, "listings"),
    "GET /graphs/{graph}/neighbors/{node}": Operation(
        neighbors.neighbors, NeighborsQuery, NeighborsReply, LOOK, "listings"
    ),
}
