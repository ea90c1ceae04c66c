"""The body and the reply of the route that explains a class."""

from pydantic import BaseModel, Field

from constgnn.operations.schemas.assuming import Assuming
from constgnn.operations.schemas.classes import Verdict
from constgnn.operations.schemas.embeddings import ONE_ROW, EmbedBody, NodeId, Queries, Versions, example
from constgnn.operations.schemas.stores import Added


class ExplainBody(Assuming, EmbedBody):
    model_config = example(node="42", top=5)

    epsilon: float = Field(0.1, ge=0, description="The largest error allowed in an effect.")
    node: NodeId | None = Field(None, description="Explain this node's class.")
    edge: Added | None = Field(None, description="Or that of a new edge, given as in a write.")
    create_nodes: bool = Field(False, description="Take an unknown end of that edge for a new node.")
    label: NodeId | None = Field(None, description="The class to explain. Default: the likeliest.")
    top: int = Field(10, ge=1, le=10_000, description="How many edges to give.")


class Effect(BaseModel):
    source: str
    target: str
    relation: str | None = Field(description="Only where the graph has types.")
    id: str | None = Field(description="Only where the edge has one.")
    effect: float = Field(description="The label's probability, minus what it would be without this edge.")
    error_bound: float = Field(description="On the effect. It includes rounding.")


class ExplainReply(Verdict, Versions):
    model_config = example(
        label="fraud",
        probability=0.93,
        results=[
            {
                "source": "7",
                "target": "42",
                "relation": None,
                "id": "tx4",
                "effect": 0.41,
                "error_bound": 1e-6,
            }
        ],
        complete=True,
        weighed=131,
        consistent=True,
        queries=ONE_ROW,
        epsilon=0.1,
        delta=0.05,
        graph="default",
        graph_version=1,
        model="default",
        model_version="5f0c1a7be2d94c33",
    )

    label: str
    probability: float
    results: list[Effect] = Field(description="The largest effects, of either sign, come first.")
    complete: bool = Field(description="Whether every edge was weighed. If not, another may matter more.")
    weighed: int = Field(description="How many edges had their effect worked out.")
    consistent: bool = Field(description="False if writes kept changing what was being read.")
    queries: Queries
    epsilon: float
    delta: float
