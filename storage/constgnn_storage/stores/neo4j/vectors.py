"""Write embeddings to a node property, as the float32 arrays that a vector index takes."""

from collections.abc import Mapping, Sequence

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.stores.neo4j.connection import Connection, escape
from constgnn_storage.stores.neo4j.layout import NODE_FIELDS, Layout
from constgnn_storage.stores.neo4j.source import check_token


class VectorProperty:
    def __init__(self, connection: Connection, layout: Layout, name: str) -> None:
        inputs = {
            *(part.id for _, part in layout.source.parts),
            *layout.source.features,
            *(() if layout.attached else NODE_FIELDS),
        }
        if check_token(name) in inputs or name.startswith(("constgnn_", "column:")):
            raise InvalidRequest(f"the property {name!r} is one that constgnn reads: write to another")
        own = f"MATCH (n:{layout.label}) WHERE NOT n.{escape(name)} IS :: LIST<FLOAT> RETURN 1 LIMIT 1"
        if connection.run_long(own):
            raise InvalidRequest(
                f"the property {name!r} holds values that are no embeddings, which would be lost: write to "
                "another, or remove them first"
            )
        self._connection, self._layout, self.name = connection, layout, name

    def write(self, vectors: Mapping[str, Sequence[float]]) -> int:
        """By node id, in one transaction. Returns how many of the nodes were still there."""
        rows = self._connection.run(
            f"UNWIND $rows AS row {self._layout.seek('id', 'row[0]')} "
            "CALL db.create.setNodeVectorProperty(n, $name, row[1]) RETURN count(*)",
            rows=list(vectors.items()),
            name=self.name,
        )
        return int(rows[0][0])

    def index_statement(self, width: int) -> str:
        """The Cypher that indexes the property, by the distance that the error bound is in."""
        return (
            f"CREATE VECTOR INDEX FOR (n:{self._layout.label}) ON n.{escape(self.name)} OPTIONS "
            f"{{indexConfig: {{`vector.dimensions`: {width}, `vector.similarity_function`: 'euclidean'}}}}"
        )
