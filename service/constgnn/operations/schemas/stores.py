"""The bodies and replies of the operations that list and change what is stored."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter, WithJsonSchema

from constgnn.operations.schemas.embeddings import Body, Many, NodeId, Problem, example
from constgnn_storage.names import MAX_WIDTH


class Node(Body):
    id: NodeId
    features: Many[float] = Field([], description="May be left out where the graph has no features.")


class Ends(Body):
    source: NodeId
    target: NodeId
    relation: str | None = Field(None, description="May be left out where the two types allow only one.")


class Edge(Ends):
    weight: float | None = Field(None, description="Default: 1, or the weight that the edge has.")


def _pair_or(kind: type[Ends]) -> Any:
    """A union would report each fault twice, once for each form."""
    pair = TypeAdapter[tuple[str, str]](tuple[NodeId, NodeId])

    def check(value: object) -> object:
        if type(value) is list and len(value) == 2:
            source, target = value
            if type(source) is type(target) is str:
                return source, target
            if type(source) is type(target) is int:
                return str(source), str(target)
        return kind.model_validate(value) if isinstance(value, dict) else pair.validate_python(value)

    schema = {"anyOf": [pair.json_schema(), kind.model_json_schema()]}
    return Annotated[Any, PlainValidator(check), WithJsonSchema(schema)]


_Added, _Removed = _pair_or(Edge), _pair_or(Ends)


class ChangesBody(Body):
    model_config = example(
        upsert_nodes=[{"id": "ann", "features": [0.1, 0.9]}, {"id": 7, "features": [0.5, 0.2]}],
        add_edges=[["ann", 7]],
        batch_id="orders-1042",
    )

    upsert_nodes: Many[Annotated[Node, WithJsonSchema(Node.model_json_schema())]] = Field([])
    add_edges: Many[_Added] = Field([], description="Pairs of source and target, or objects.")  # type: ignore[valid-type]
    remove_edges: Many[_Removed] = Field([], description="All copies of each go.")  # type: ignore[valid-type]
    remove_nodes: Many[NodeId] = Field([], description="Their edges go with them.")
    batch_id: NodeId | None = Field(None, description="A repeat is ignored, and other changes are refused.")


class CreateBody(Body):
    model_config = example(features=2, directed=True)

    features: int = Field(ge=0, le=MAX_WIDTH, description="How many features each node has.")
    directed: bool = False
    neighbor_means: bool = Field(True, description="Keep hubs' mean neighbour features: cheaper answers.")
    seed: int | None = Field(None, ge=0, lt=2**64, description="The secret behind default draws.")


class LimitBody(Body):
    model_config = example(radius_limit=25.0)

    radius_limit: float | None = Field(ge=0, description="How far the feature ball may grow. Null: no limit.")


class ChangesReply(BaseModel):
    model_config = example(graph="payments", graph_version=2, applied=True, nodes=2, edges=1)

    graph: str
    graph_version: int = Field(
        description="It holds the batch and any that shared its commit. No later answer is older."
    )
    applied: bool = Field(description="False if this batch had been applied before, under its `batch_id`.")
    nodes: int = Field(description="In that version.")
    edges: int = Field(description="In that version.")


class Unreadable(BaseModel):
    name: str
    error: Problem


class IndexEntry(BaseModel):
    model_config = example(model="default", model_version="5f0c1a7be2d94c33", tolerance=0.04, bytes=2096000)

    model: str
    model_version: str
    tolerance: float = Field(description="At this epsilon or above, an answer reads one row.")
    bytes: int
    outdated: bool = Field(
        False, description="Whether it waits to be built again. Until then it is not read."
    )


class TypeEntry(BaseModel):
    name: str
    features: int
    nodes: int
    radius: float = Field(description="The length of its longest feature row.")
    radius_limit: float | None


class RelationEntry(BaseModel):
    source: str
    name: str
    target: str
    reverse: str | None = Field(description="The relation that each write also changes, the other way round.")
    edges: int


class GraphEntry(BaseModel):
    model_config = example(
        name="default",
        version=1,
        nodes=1000,
        edges=9000,
        directed=False,
        features=128,
        feature_radius=1.02,
        radius_limit=10.2,
        neighbor_means=True,
        indexes=[],
    )

    name: str
    version: int
    nodes: int
    edges: int
    directed: bool
    features: int
    feature_radius: float
    radius_limit: float | None
    neighbor_means: bool
    indexes: list[IndexEntry] = []
    weighted: bool = False
    duplicates: str = Field("merge", description="`count` where a repeated edge counts each time.")
    types: list[TypeEntry] = []
    relations: list[RelationEntry] = []


class ModelEntry(BaseModel):
    model_config = example(
        name="default",
        version="5f0c1a7be2d94c33",
        versions=["5f0c1a7be2d94c33"],
        kind="sage",
        aggregator="mean",
        widths=[128, 64, 64],
        activations=["relu", "none"],
        normalize=["none", "none"],
        classes=[],
        not_approximable=None,
        verified=True,
    )

    name: str
    version: str
    versions: list[str]
    kind: str
    aggregator: str
    widths: list[int]
    activations: list[str]
    normalize: list[str]
    classes: list[str] = Field(description="Empty where the model only embeds.")
    not_approximable: str | None = Field(description="Why the model has no query budget, if it has none.")
    verified: bool = Field(
        False,
        description="Whether it was trained here, or has matched the outputs of its owner's code.",
    )


class ClassifierEntry(BaseModel):
    model_config = example(
        name="rbs",
        version="9b1d04c7e6a2f358",
        versions=["9b1d04c7e6a2f358"],
        kind="rbs",
        radius=2,
        branching=5,
        balls=3,
        inputs="degree",
        features=0,
        classes=["ordinary", "ring"],
    )

    name: str
    version: str
    versions: list[str]
    kind: str = Field(description="`rbs` classifies graphs, and `rooted-rbs` nodes.")
    radius: int
    branching: int
    balls: int
    inputs: str
    features: int = Field(description="How many features, or kinds of label, a node has. 0 if none is read.")
    classes: list[str]


class ExampleNode(BaseModel):
    node: str
    degree: int


class Examples(BaseModel):
    model_config = example(nodes=[{"node": "0", "degree": 9120}, {"node": "731", "degree": 12}])

    nodes: list[ExampleNode]


class NeighborsQuery(Body):
    model_config = ConfigDict(strict=False)  # a URL holds numbers as text

    graph: str
    node: NodeId
    relation: str | None = Field(None, description="Default: all, one after another.")
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=10_000)


class Neighbor(BaseModel):
    node: str
    relation: str | None = Field(None, description="Only where the graph has types.")
    weight: float | None = Field(None, description="Only where it has weights. That of all copies together.")
    copies: int | None = Field(None, description="Only where a repeated edge counts each time.")


class NeighborsReply(BaseModel):
    model_config = example(
        node="0",
        degree=9120,
        neighbors=[{"node": "1"}, {"node": "731"}],
        next_offset=2,
        graph="default",
        graph_version=1,
    )

    node: str
    degree: int = Field(description="The length of the whole list.")
    neighbors: list[Neighbor]
    next_offset: int | None = Field(description="Null on the last page.")
    graph: str
    graph_version: int = Field(description="Pages of one version fit together. A removal reorders the list.")


class Graphs(BaseModel):
    graphs: list[GraphEntry | Unreadable]


class Models(BaseModel):
    models: list[ModelEntry | ClassifierEntry | Unreadable]
