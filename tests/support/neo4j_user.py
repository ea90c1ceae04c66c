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
