"""The bodies and replies of the embedding routes, and the parts that other routes share with them."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from constgnn_storage.errors import InvalidRequest

NodeId = Annotated[
    str,
    BeforeValidator(
        lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int
    ),
]
_MOST_ERRORS = 1000
_Item = TypeVar("_Item")
Many = Annotated[list[_Item], Field(fail_fast=True)]
"""A list that is refused at its first wrong item. An error for each would cost far more than a valid list."""
_VERSIONS: dict[str, Any] = {
    "graph": "default",
    "graph_version": 1,
    "model": "default",
    "model_version": "5f0c1a7be2d94c33",
}


def example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, content: bytes | bytearray) -> Self:
        """From JSON. No content takes every default."""
        try:
            return cls.model_validate_json(content or b"{}")
        except ValidationError as error:
            if error.error_count() > _MOST_ERRORS:  # unknown fields. Listing them would take seconds
                raise InvalidRequest(
                    f"the body has unknown fields: its own are {', '.join(cls.model_fields)}"
                ) from None
            raise InvalidRequest("; ".join(map(cls._explain, error.errors()[:5]))) from None

    @classmethod
    def _explain(cls, detail: ErrorDetails) -> str:
        place = ".".join(map(str, detail["loc"]))[:100] or "body"
        if detail["type"] == "extra_forbidden":
            known = f": the fields are {', '.join(cls.model_fields)}" if len(detail["loc"]) == 1 else ""
            return f"unknown field {place!r}{known}"
        return f"{place}: {detail['msg']}"


class Accuracy(Body):
    epsilon: float = Field(0.1, ge=0, description="The largest error allowed. 0 asks for the exact answer.")
    delta: float = Field(0.05, gt=0, lt=1, description="The chance allowed that the error is larger.")
    graph: str = "default"
    seed: int | None = Field(
        None, ge=0, lt=2**64, description="The seed of the sampling. Default: one for each graph version."
    )
    max_queries: int | None = Field(
        None, ge=1, description="The most reads of the graph. Default: the server's cap."
    )
    best_effort: bool = Field(False, description="If `max_queries` is too low, return a larger bound.")


class EmbedBody(Accuracy):
    model_config = example(epsilon=0.1, delta=0.05)

    model: str = Field("default", description="`name` for the version that is served, or `name@hash`.")


class BatchBody(EmbedBody):
    model_config = example(nodes=["0", "1", 42], epsilon=0.1, delta=0.05)

    nodes: Many[NodeId] = Field(description="The ids of the nodes to answer for.")


class Problem(BaseModel):
    model_config = example(
        type="about:blank",
        title="Not Found",
        status=404,
        code="unknown_node",
        detail="graph 'default' has no node 'x'",
    ) | ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    code: str = Field(description="Stable across releases.")
    detail: str


class Queries(BaseModel):
    degree: int
    neighbor: int
    feature: int
    neighbor_mean: int
    vertex: int
    adjacency: int
    index: int = Field(default=0, description="Rows read from an index.")
    total: int


ONE_ROW = dict.fromkeys(Queries.model_fields, 0) | {"index": 1, "total": 1}
"""The queries of an answer from one row."""
ARROW = "application/vnd.apache.arrow.stream"


class Versions(BaseModel):
    graph: str
    graph_version: int
    model: str
    model_version: str


class EmbedReply(Versions):
    model_config = example(
        node="42",
        degree=18000,
        embedding=[0.12, -0.4],
        epsilon=0.1,
        delta=0.05,
        error_bound=0.083,
        exact=False,
        indexed=False,
        consistent=True,
        queries=Queries(
            degree=301, neighbor=4210, feature=4210, neighbor_mean=12, vertex=0, adjacency=0, total=8733
        ).model_dump(),
        query_budget=412000,
        seed=7,
        **_VERSIONS,
    )

    node: str
    degree: int
    embedding: list[float]
    epsilon: float
    delta: float
    error_bound: float = Field(description="With probability 1 - delta, the L2 error is at most this.")
    exact: bool = Field(description="Whether the whole neighbourhood was taken into account.")
    indexed: bool = Field(False, description="Whether the answer read an index.")
    consistent: bool = Field(description="False if writes kept changing what was being read.")
    queries: Queries
    query_budget: int | None = Field(
        description="The most it could cost on any graph with this feature ball."
    )
    seed: int


class FailedNode(BaseModel):
    node: str
    error: Problem


class BatchReply(BaseModel):
    results: list[EmbedReply | FailedNode]


class PlanReply(Versions):
    model_config = example(
        epsilon=0.1,
        delta=0.05,
        exact=False,
        not_approximable=None,
        samples=[None, 1012],
        checks=[300, 450, 675, 1012],
        query_budget=113096,
        paper_samples=[9100000, 240000],
        paper_total=2184000000000,
        rounding=4.1e-6,
        max_queries=10**7,
        smallest_epsilon=0.0104,
        indexed=False,
        tolerance=None,
        index_bytes=2096000,
        **_VERSIONS,
    )

    epsilon: float
    delta: float
    exact: bool = Field(description="Whether no layer samples.")
    not_approximable: str | None = Field(description="Why the model has no query budget, if it has none.")
    samples: list[int | None] = Field(description="Draws from a hub's list, by layer. Null where exact.")
    checks: list[int] = Field(description="The last layer's sample sizes at which it may stop early.")
    query_budget: int | None
    paper_samples: list[int] | None = Field(description="Draws by layer in Algorithms 2 and 3 of Sato et al.")
    paper_total: int | None = Field(description="Their product: the feature vectors that the paper reads.")
    rounding: float = Field(
        description="A generous estimate of rounding, which no bound counts. "
        "Normalising a short vector magnifies it. "
        "For a model that is not sampled it grows with the neighbourhood, and this is a lone node's."
    )
    max_queries: int
    smallest_epsilon: float | None = Field(
        description="The smallest epsilon whose budget fits `max_queries`."
    )
    indexed: bool = Field(False, description="Whether the request would read an index.")
    tolerance: float | None = Field(
        None, description="That of the model's index on this graph, if it has one."
    )
    index_bytes: int | None = Field(None, description="The space that such an index takes, or would.")
