"""The bodies that may carry a batch of changes to assume."""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from constgnn.operations.schemas.embeddings import BatchBody, Body, EmbedBody
from constgnn.operations.schemas.stores import ChangesBody


class Assuming(Body):
    assume: Annotated[ChangesBody, WithJsonSchema(ChangesBody.model_json_schema())] | None = Field(
        None, description="Answer as if this batch of changes had been applied. Nothing is written."
    )


class EmbedNodeBody(Assuming, EmbedBody):
    pass


class EmbedNodesBody(Assuming, BatchBody):
    pass
