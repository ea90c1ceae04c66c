"""The body and the reply of the route that classifies edges."""

from pydantic import BaseModel, Field

from constgnn.operations.schemas.classes import NodeBody, Verdict
from constgnn.operations.schemas.embeddings import ONE_ROW, Many, Problem, Queries, Versions, example
from constgnn.operations.schemas.stores import Added


class EdgesBody(NodeBody):
    model_config = example(
        edges=[{"source": "0", "target": 42, "features": [900]}],
        graph="fraud",
        model="fraud",
        threshold=0.5,
        label="fraud",
    )

    model: str = Field("default", description="A GNN with a head on edges: `name`, or `name@hash`.")
    edges: Many[Added] = Field(description="As in a write.")
    create_nodes: bool = Field(
        False, description="Take an unknown end for a new node, with features of zero."
    )


class EdgeReply(Verdict, Versions):
    model_config = example(
        id="tx9",
        source="0",
        target="42",
        label="honest",
        probabilities={"honest": 0.98, "fraud": 0.02},
        label_certified=True,
        error_bound=0.004,
        exact=False,
        indexed=True,
        consistent=True,
        queries=ONE_ROW | {"index": 2, "total": 2},
        epsilon=0.1,
        delta=0.05,
        graph="default",
        graph_version=1,
        model="default",
        model_version="5f0c1a7be2d94c33",
    )

    id: str | None
    source: str
    target: str
    label: str
    probabilities: dict[str, float] = Field(description="Each within `error_bound` of the model's own.")
    label_certified: bool = Field(
        description="Whether the bound fixes the model's label. It may still be wrong."
    )
    labels: list[str] | None = Field(
        None, description="Only with several labels: all that are likelier than not."
    )
    above: bool | None = Field(
        None, description="Only with a `threshold`: whether the probability passes it."
    )
    above_certified: bool | None = Field(None, description="Whether the exact model is on the same side.")
    error_bound: float = Field(
        description="It holds for certain. It includes rounding, and so is never quite 0."
    )
    exact: bool = Field(description="Whether both whole neighbourhoods were taken into account.")
    indexed: bool = Field(description="Whether the answer read an index.")
    consistent: bool = Field(description="False if writes kept changing what was being read.")
    queries: Queries
    epsilon: float
    delta: float


class FailedEdge(BaseModel):
    id: str | None
    source: str
    target: str
    error: Problem


class EdgesReply(BaseModel):
    results: list[EdgeReply | FailedEdge]
