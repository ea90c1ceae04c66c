"""The replies of the routes that list and change what is stored."""

from pydantic import BaseModel, Field

from constgnn.operations.schemas.embeddings import Problem, example


class ChangesReply(BaseModel):
    model_config = example(graph="payments", graph_version=2, nodes=2, edges=1)

    graph: str
    graph_version: int = Field(description="Every answer from now on is of this version or a later one.")
    nodes: int
    edges: int


class Unreadable(BaseModel):
    name: str
    error: Problem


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


class Graphs(BaseModel):
    graphs: list[GraphEntry | Unreadable]


class Models(BaseModel):
    models: list[ModelEntry | ClassifierEntry | Unreadable]
