"""The bodies and replies of the routes that classify and estimate."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from constgnn.operations.schemas.assuming import Assuming
from constgnn.operations.schemas.embeddings import Accuracy, FailedNode, Many, NodeId, Queries, example

_EPSILON = "The largest error allowed, in each number of the answer."
_SAMPLED: dict[str, Any] = {
    "epsilon": 0.1,
    "delta": 0.05,
    "consistent": True,
    "seed": 7,
    "graph": "default",
    "graph_version": 1,
}
_CLASSIFIED: dict[str, Any] = _SAMPLED | {
    "label": "ring",
    "probabilities": {"ordinary": 0.06, "ring": 0.94},
    "label_certified": True,
    "verified": True,
    "not_verified": None,
    "error_bound": 0.094,
    "draws": 131,
    "queries": Queries(
        degree=9800, neighbor=61000, feature=0, neighbor_mean=0, vertex=393, adjacency=30000, total=101193
    ).model_dump(),
    "query_budget": 982080,
    "model": "rbs",
    "model_version": "5f0c1a7be2d94c33",
}


class EstimateBody(Accuracy):
    model_config = example(epsilon=0.01, delta=0.05)

    epsilon: float = Field(0.1, ge=0, description=_EPSILON)


class NodeBody(Assuming, EstimateBody):
    model_config = example(epsilon=0.1, delta=0.05)

    model: str = Field(
        "default", description="A GNN with classes or a rooted RBS-GNN: `name`, or `name@hash`."
    )
    threshold: float | None = Field(
        None, gt=0, lt=1, description="Asks whether `label` is likelier than this."
    )
    label: NodeId | None = Field(None, description="The class that `threshold` is about.")


class NodesBody(NodeBody):
    model_config = example(nodes=["0", "1", 42], threshold=0.5, label="red", epsilon=0.1, delta=0.05)

    nodes: Many[NodeId]


class GraphBody(EstimateBody):
    model_config = example(edges=[["a", "b"], ["b", "c"], ["c", "a"]], epsilon=0.1, delta=0.05)

    model: str = Field("rbs", description="An RBS-GNN: `name`, or `name@hash`.")
    nodes: Many[NodeId] | None = Field(
        None, description="Of a stored graph, classify the subgraph that these induce. Else the inline nodes."
    )
    edges: Many[Annotated[Many[NodeId], Field(min_length=2, max_length=2)]] | None = Field(
        None, description="An inline graph, in place of `graph`: pairs of source and target."
    )
    features: Many[Many[float]] | None = Field(None, description="Inline only: one row for each of `nodes`.")
    directed: bool = Field(False, description="Inline only.")


class Sampled(BaseModel):
    epsilon: float
    delta: float
    error_bound: float = Field(description="With probability 1 - delta, no number errs by more than this.")
    draws: int
    consistent: bool = Field(description="False if writes kept changing what was being read.")
    queries: Queries
    query_budget: int | None = Field(description="The most it could cost, whatever the graph's size.")
    seed: int
    graph: str | None = Field(description="Null for an inline graph.")
    graph_version: int | None


class Verdict(BaseModel):
    verified: bool = Field(
        True, description="Whether the model is known to be its owner's. If not, nothing is certified."
    )
    not_verified: str | None = Field(None, description="Why it is not verified, and what to do.")


class GraphReply(Verdict, Sampled):
    model_config = example(**_CLASSIFIED)

    label: str
    probabilities: dict[str, float] = Field(description="Each within `error_bound` of the model's own.")
    label_certified: bool = Field(
        description="Whether the bound fixes the model's label. It may still be wrong."
    )
    model: str
    model_version: str


class NodeReply(GraphReply):
    model_config = example(node="42", degree=None, exact=False, indexed=False, **_CLASSIFIED)

    node: str
    draws: int | None = Field(description="Null from a GraphSAGE.")  # type: ignore[assignment]
    degree: int | None = Field(description="Null from an RBS-GNN.")
    exact: bool = Field(description="Whether the whole neighbourhood was taken into account.")
    indexed: bool = Field(False, description="Whether the answer read an index.")
    labels: list[str] | None = Field(
        None, description="Only from a model with several labels: all that are likelier than not."
    )
    above: bool | None = Field(
        None, description="Only with a `threshold`: whether the probability passes it."
    )
    above_certified: bool | None = Field(None, description="Whether the exact model is on the same side.")


class NodesReply(BaseModel):
    results: list[NodeReply | FailedNode]


class EstimateReply(Sampled):
    model_config = example(
        parameter="local-clustering",
        value=0.53,
        error_bound=0.0998,
        draws=220,
        queries=Queries(
            degree=220, neighbor=430, feature=0, neighbor_mean=0, vertex=220, adjacency=215, total=1085
        ).model_dump(),
        query_budget=1320,
        **_SAMPLED,
    )

    parameter: str
    value: float
