"""A new index's rows, written beside a live graph under names that no reader knows yet."""

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import StoredGraph
from constgnn_storage.graph.snapshot import ranges
from constgnn_storage.stores.indexing import Built
from constgnn_storage.stores.redis.generation import column_writes, weights_writes
from constgnn_storage.stores.redis.keys import HOME
from constgnn_storage.stores.redis.lease import Lease
from constgnn_storage.stores.redis.link import Link
from constgnn_storage.stores.redis.manifest import Manifest

_NODES_AT_ONCE = 2048


def stage(link: Link, manifest: Manifest, graph: StoredGraph, built: Built, progress: Progress) -> None:
    parts, columns = manifest.parts, built.added_to(graph.info).columns
    link.run([(HOME, command) for command in weights_writes(parts, built.index, built.weights)])
    for vertices in ranges(graph.info.nodes, "Storing rows", progress, _NODES_AT_ONCE):
        ids = [node.encode() for node in graph.ids(vertices)]
        for name, rows in built.rows.items():
            entries = list(zip(ids, columns[name].pack(rows[vertices]), strict=True))
            link.run(list(column_writes(parts, name, entries)))
    sizes = link.run([(part.number, ("HLEN", part.column(name))) for part in parts for name in built.rows])
    if sum(sizes) != len(built.rows) * graph.info.nodes + 1:
        raise Unavailable(f"Redis lost a part of the new index of graph {graph.info.name!r}: build it again")


def sweep_columns(lease: Lease, manifest: Manifest) -> None:
    """Delete those that the graph does not list: a build that was cut short leaves some."""
    link = lease.link
    listed = link.run([(part.number, ("SMEMBERS", part.columns)) for part in manifest.parts])
    # An outdated index has no columns in the description, but its weights lie in the first.
    kept = {*manifest.info.columns, *(name for index in manifest.info.indexes for name in index.columns)}
    lease.write([], even_if_full=True)  # still the only writer, so none of those is being built
    for part, names in zip(manifest.parts, listed, strict=True):
        for name in {name.decode() for name in names} - kept:
            link.ask(part.number, "UNLINK", part.column(name))
            link.ask(part.number, "SREM", part.columns, name)
