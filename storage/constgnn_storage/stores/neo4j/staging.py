"""An index in Neo4j: rows on the graph's nodes, and one `ConstgnnIndex` node with its model's weights.

That node is made first and deleted last, so it also names what a build that was cut short has left.
"""

from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.stores.indexing import Built
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.stores.neo4j.layout import Layout, batches


def stage(connection: Connection, layout: Layout, info: GraphInfo, built: Built, progress: Progress) -> None:
    """Under names that no reader knows yet."""
    layout.keep_weights(connection, built.index, built.weights)
    columns = [built.added_to(info).columns[name] for name in built.rows]
    values = ", ".join(f"n.{layout.column(name)} = row[{at}]" for at, name in enumerate(built.rows, 1))
    query = f"UNWIND $batch.rows AS row {layout.seek('vertex', 'row[0]')} SET {values}"
    for vertices in batches(info.nodes, "Storing rows", progress, sum(each.width for each in columns) // 4):
        packed = (column.pack(built.rows[column.name][vertices]) for column in columns)
        connection.run(query, batch={"rows": list(zip(vertices.tolist(), *packed, strict=True))})
