"""The bodies and replies of the operations that list and change what is stored."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
    WrapValidator,
)

from constgnn.operations.schemas.embeddings import Body, Many, NodeId, Problem, example
from constgnn_storage.names import MAX_WIDTH
from constgnn_storage.times import seconds_of


def _seconds(value: object) -> object:
    try:
        return seconds_of(value) if isinstance(value, str) else value
    except ValueError as cause:
        raise ValueError(f"{value!r:.80} {cause}") from None


Time = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=float | str)]
"""A number in any unit, or a date and time in ISO 8601."""
_Features = Annotated[
    Many[float],
    WrapValidator(
        lambda value, as_list: value if isinstance(value, dict) else as_list(value),
        json_schema_input_type=list[float] | dict[str, Any],
    ),
]
"""A list, or an object by the names of a table's columns. The graph checks the second."""
_Width = Annotated[int, Field(ge=0, le=MAX_WIDTH)]
_WINDOW = "An edge leaves once it is this much older than the clock: a number, or a span such as `90d`."
_DROP_IDLE = "Whether a node is removed when its last edge expires."


class Node(Body):
    id: NodeId
    features: _Features = Field(
        [], description="A list, or an object by name. Leave it out if there are none."
    )


class Ends(Body):
    source: NodeId
    target: NodeId
    relation: str | None = Field(None, description="May be left out where the two types allow only one.")


class Edge(Ends):
    weight: float | None = Field(None, description="Default: 1, or the weight that the edge has.")
    id: NodeId | None = Field(None, description="An edge that has this id already is replaced.")
    time: Time | None = Field(None, description="Only where the graph's edges have times.")
    features: _Features | None = Field(None, description="Only where they have features: a list, or by name.")


class EdgeId(Body):
    id: NodeId


def _pair_or(kind: type[Ends], *others: type[Body]) -> Any:
    """A union would report each fault twice, once for each form."""
    pair = TypeAdapter[tuple[str, str]](tuple[NodeId, NodeId])

    def check(value: object) -> object:
        if type(value) is list and len(value) == 2:
            source, target = value
            if type(source) is type(target) is str:
                return source, target
            if type(source) is type(target) is int:
                return str(source), str(target)
        if not isinstance(value, dict | list):
            raise ValueError("an edge is an object with a source and a target, or a list of those two")
        if not isinstance(value, dict):
            return pair.validate_python(value)
        return (others[0] if others and "id" in value else kind).model_validate(value)

    schema = {"anyOf": [pair.json_schema(), *(each.model_json_schema() for each in (kind, *others))]}
    return Annotated[Any, PlainValidator(check), WithJsonSchema(schema)]


Added, _Removed = _pair_or(Edge), _pair_or(Ends, EdgeId)


class ChangesBody(Body):
    model_config = example(
        upsert_nodes=[{"id": "ann", "features": [0.1, 0.9]}, {"id": 7, "features": [0.5, 0.2]}],
        add_edges=[["ann", 7]],
        batch_id="orders-1042",
    )

    upsert_nodes: Many[Annotated[Node, WithJsonSchema(Node.model_json_schema())]] = Field([])
    add_edges: Many[Added] = Field([], description="Pairs of source and target, or objects.")  # type: ignore[valid-type]
    remove_edges: Many[_Removed] = Field([], description="By its ends all copies go, and by its id one.")  # type: ignore[valid-type]
    remove_nodes: Many[NodeId] = Field([], description="Their edges go with them.")
    batch_id: NodeId | None = Field(None, description="A repeat is ignored, and other changes are refused.")
    create_nodes: bool = Field(False, description="Add each unknown end of an edge, with features of zero.")
    now: Time | None = Field(None, description="Moves the graph's clock on, as a later edge would.")


class NewRelation(Body):
    source: str
    name: str
    target: str
    reverse: str | None = Field(None, description="Default: `rev_NAME`, or within one type its own name.")
    directed: bool | None = Field(None, description="Whether it has no reverse. Default: as for the graph.")
    edge_features: int | None = Field(None, ge=0, le=MAX_WIDTH, description="Default: as for the graph.")
    times: bool | None = Field(None, description="Default: as for the graph.")


class CreateBody(Body):
    model_config = example(features=2, directed=True)

    features: int | dict[str, int] = Field(description="How many each node has, or each node of a type.")
    relations: Many[Annotated[NewRelation, WithJsonSchema(NewRelation.model_json_schema())]] = Field([])
    weighted: bool = Field(False, description="Whether edges have weights.")
    duplicates: Literal["merge", "count"] | None = Field(
        None, description="`merge`, the default, or `count` each repeat of an edge."
    )
    edge_ids: bool = Field(False, description="Edges that have features or times may have ids in any case.")
    edge_features: _Width = Field(0, description="How many features each edge has.")
    times: bool = Field(False, description="Whether edges have times. A window implies it.")
    window: float | str | None = Field(None, description=_WINDOW)
    directed: bool = Field(False, description="Whether messages flow from source to target only.")
    neighbor_means: bool = Field(
        True, description="Store the mean features of each hub's neighbours, which speeds up sampling."
    )
    seed: int | None = Field(None, ge=0, lt=2**64, description="The secret behind default draws.")


class SettingsBody(Body):
    """A field that is left out keeps its value."""

    model_config = example(radius_limit=25.0)

    radius_limit: float | None = Field(
        None, ge=0, description="How far the feature ball may grow. Null: no limit."
    )
    window: float | str | None = Field(None, description=f"{_WINDOW} Null: no window.")
    drop_idle: bool = Field(False, description=_DROP_IDLE)


class ChangesReply(BaseModel):
    model_config = example(graph="payments", graph_version=2, applied=True, nodes=2, edges=1)

    graph: str
    graph_version: int = Field(
        description="It holds the batch and any that shared its commit. No later answer is older."
    )
    applied: bool = Field(description="False if this batch had been applied before, under its `batch_id`.")
    nodes: int = Field(description="In that version.")
    edges: int = Field(description="In that version.")
    expired: int | None = Field(None, description="Only with events: how many this batch's clock made leave.")
    late: int | None = Field(None, description="Only with events: how many of its edges were too old to add.")
    index_rows: int | None = Field(None, description="Only with an index: the rows that the commit rewrote.")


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
    feature_names: list[str] = []


class RelationEntry(BaseModel):
    source: str
    name: str
    target: str
    reverse: str | None = Field(description="The relation that each write also changes, the other way round.")
    edges: int
    feature_names: list[str] = []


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
    feature_names: list[str] = Field([], description="In their order, if they came from a table's columns.")
    edge_feature_names: list[str] = Field([], description="With types, each type and relation has its own.")
    weighted: bool = False
    duplicates: str = Field("merge", description="`count` where a repeated edge counts each time.")
    types: list[TypeEntry] = []
    relations: list[RelationEntry] = []
    edge_features: int | None = Field(None, description="This and the rest, only where edges are events.")
    times: bool | None = None
    clock: float | None = Field(None, description="The latest time that the graph has been given.")
    window: float | None = None
    drop_idle: bool | None = Field(None, description=_DROP_IDLE)


class VersionEntry(BaseModel):
    version: str
    saved: str = Field(description="When it was last imported or trained, in UTC.")
    served: bool = Field(description="Whether the model's name stands for this version.")
    verified: bool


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
    history: list[VersionEntry] = Field([], description="The same versions, oldest first.")
    kind: str
    aggregator: str
    widths: list[int]
    activations: list[str]
    normalize: list[str]
    classes: list[str] = Field(description="Empty where the model only embeds.")
    edge_classes: list[str] = Field([], description="Those that `/classify-edge` gives.")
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
        history=[
            {
                "version": "9b1d04c7e6a2f358",
                "saved": "2024-01-31T09:30:00+00:00",
                "served": True,
                "verified": True,
            }
        ],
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
    history: list[VersionEntry] = Field([], description="The same versions, oldest first.")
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
    offset: int = Field(0, ge=0, description="Where the page starts.")
    limit: int = Field(100, ge=1, le=10_000, description="The length of the page, at most 10,000.")


class Neighbor(BaseModel):
    node: str
    relation: str | None = Field(None, description="Only where the graph has types.")
    weight: float | None = Field(None, description="Only where it has weights. That of all copies together.")
    copies: int | None = Field(None, description="Only where a repeated edge counts each time.")
    id: str | None = Field(None, description="Where edges are events, each has a row, with these three.")
    time: float | None = None
    features: list[float] | None = None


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
    home: str = Field(description="The `--home` that a command needs in order to reach this server's data.")


class Models(BaseModel):
    models: list[ModelEntry | ClassifierEntry | Unreadable]
