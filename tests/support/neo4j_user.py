"""A user of Neo4j: plain Cypher through the driver, with no help from constgnn."""

from urllib.parse import urlsplit

import neo4j
import numpy as np

from constgnn_storage.stores.neo4j import Source


class User:
    def __init__(self, url):
        parts = urlsplit(url)
        self.driver = neo4j.GraphDatabase.driver(
            f"bolt://{parts.hostname}:{parts.port}",
            auth=(parts.username, parts.password),
            notifications_min_severity="OFF",
            telemetry_disabled=True,
        )

    def __call__(self, query, **parameters):
        with self.driver.session() as session:
            return session.run(query, parameters).values()

    def db_hits(self, query, **parameters):
        def total(plan):
            return plan.get("dbHits", 0) + sum(map(total, plan.get("children", ())))

        with self.driver.session() as session:
            return total(session.run(f"PROFILE {query}", parameters).consume().profile)

    def committed(self):
        """The bookmark of the last transaction that wrote anything."""
        with self.driver.session() as session:
            session.run("RETURN 1").consume()
            (bookmark,) = session.last_bookmarks().raw_values
        return bookmark

    def put(self, label, data, direction=None):
        """Nodes with an integer `uid` and a list `x`, and one relationship for each listed edge."""
        self(f"CREATE CONSTRAINT {label}_uid IF NOT EXISTS FOR (n:{label}) REQUIRE n.uid IS UNIQUE")
        self(
            f"UNWIND range(0, size($rows) - 1) AS i CREATE (:{label} {{uid: i, x: $rows[i]}})",
            rows=data.features.tolist(),
        )
        edges = np.column_stack([data.sources, data.targets])
        for start in range(0, len(edges), 50_000):
            self(
                f"UNWIND $rows AS row MATCH (a:{label} {{uid: row[0]}}), (b:{label} {{uid: row[1]}}) "
                f"CREATE (a)-[:{label}_TO]->(b)",
                rows=edges[start : start + 50_000].tolist(),
            )
        return Source(
            label, f"{label}_TO", direction or ("incoming" if data.directed else "both"), "uid", ("x",)
        )

    def put_typed(self, prefix, data):
        """A label for each type, and a relationship type for each relation's name, both after `prefix`.

        Nodes have an integer `uid` and perhaps a list `x`, and relationships perhaps a weight `w`.
        """
        ids = [node.split(":") for node in data.ids.to_pylist()]
        for kind in data.types:
            label = prefix + kind.name
            self(f"CREATE CONSTRAINT {label}_uid IF NOT EXISTS FOR (n:{label}) REQUIRE n.uid IS UNIQUE")
            own = [at for at, node in enumerate(ids) if node[0] == kind.name]
            for part in np.array_split(own, 1 + len(own) * kind.features // 500_000):
                rows = [(int(ids[at][1]), data.features[at, : kind.features].tolist() or None) for at in part]
                self(f"UNWIND $rows AS row CREATE (:{label} {{uid: row[0], x: row[1]}})", rows=rows)
        uids = np.array([int(node[1]) for node in ids])
        weights = np.full(len(data.sources), None) if data.weights is None else data.weights
        for number in np.unique(data.edge_relations):
            source, kind, target = (prefix + name for name in data.relations[number].key)
            own = data.edge_relations == number
            columns = uids[data.sources[own]], uids[data.targets[own]], weights[own]
            self(
                f"UNWIND $rows AS row MATCH (a:{source} {{uid: row[0]}}), (b:{target} {{uid: row[1]}}) "
                f"CREATE (a)-[:{kind} {{w: row[2]}}]->(b)",
                rows=list(zip(*(column.tolist() for column in columns), strict=True)),
            )

    def contents(self, label):
        """Every node with the label, and every relationship that leaves one, with identity and properties."""
        return (
            self(f"MATCH (n:{label}) RETURN elementId(n) AS id, labels(n), properties(n) ORDER BY id"),
            self(
                f"MATCH (a:{label})-[r]->(b) RETURN elementId(r) AS id, elementId(a), elementId(b), "
                "properties(r) ORDER BY id"
            ),
        )

    def close(self):
        self.driver.close()
