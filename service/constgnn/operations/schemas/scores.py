"""The body and the reply of the route that scores candidates."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from constgnn.operations.schemas.assuming import Assuming
from constgnn.operations.schemas.classes import Verdict
from constgnn.operations.schemas.embeddings import EmbedBody, Many, NodeId, Queries, Versions, example

SimilarityName: TypeAlias = Literal["dot", "cosine", "model"]


class ScoreBody(Assuming, EmbedBody):
    model_config = example(source="0", targets=["1", "2", "3", 42], top=2, epsilon=0.1)

    epsilon: float = Field(0.1, ge=0, description="The largest error allowed in a score. 0: exact answers.")
    delta: float = Field(0.05, gt=0, lt=1, description="The chance allowed that anything in the reply errs.")
    max_queries: int | None = Field(None, ge=1, description="For each embedding. Default: the server's cap.")
    source: NodeId
    targets: Many[NodeId] | None = Field(
        None, description="The candidates. Default, without types: all other nodes."
    )
    target_type: str | None = Field(
        None, description="In place of `targets`: all other nodes of this type. The cost grows with the type."
    )
    top: int | None = Field(
        None, ge=1, description="Return only this many, and try to prove that they are the best."
    )
    exclude_neighbors: bool = Field(False, description="Leave out those that share an edge with the source.")
    similarity: SimilarityName = Field("dot", description="`model` is the model's own link decoder.")


class Scored(BaseModel):
    node: str
    score: float
    error_bound: float = Field(description="On the score. It includes rounding, and so is never quite 0.")
    exact: bool = Field(description="Whether both whole neighbourhoods were taken into account.")


class ScoreReply(Verdict, Versions):
    model_config = example(
        source="0",
        results=[
            {"node": "42", "score": 0.81, "error_bound": 0.02, "exact": False},
            {"node": "2", "score": 0.77, "error_bound": 0.02, "exact": False},
        ],
        top_certified=True,
        verified=True,
        not_verified=None,
        candidates=4,
        similarity="dot",
        epsilon=0.1,
        delta=0.05,
        indexed=True,
        consistent=True,
        queries=Queries(
            degree=0, neighbor=0, feature=0, neighbor_mean=0, vertex=0, adjacency=0, index=5, total=5
        ).model_dump(),
        seed=7,
        graph="default",
        graph_version=1,
        model="default",
        model_version="5f0c1a7be2d94c33",
    )

    source: str
    results: list[Scored] = Field(description="Best first.")
    top_certified: bool = Field(description="Whether the exact model has the same top set, in some order.")
    candidates: int = Field(description="How many were compared, after any were left out.")
    similarity: str
    epsilon: float
    delta: float = Field(description="It covers every bound and `top_certified` together.")
    indexed: bool = Field(description="Whether the answer read an index.")
    consistent: bool = Field(description="False if writes kept changing what was being read.")
    queries: Queries
    seed: int
