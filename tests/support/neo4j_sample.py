"""A stored sample of Neo4j: its nodes, relationships and indexes as JSON, which plain Cypher puts back.

`python -m support.neo4j_sample FILE.json`, run in tests/, writes a sample for a new format.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from constgnn_storage.stores.neo4j import Neo4jStore
from constgnn_storage.stores.neo4j.choice import Choice
from support import neo4j_server, typed_sample
from support.neo4j_user import User
from support.stored_sample import change, fill, sample_data

ATTACHED = "Sampled"
"""The label of a user's own nodes. The graph of this name is attached, and equals `undirected`."""


def dump(user):
    nodes = user("MATCH (n) RETURN elementId(n), labels(n), properties(n)")
    numbers = {node[0]: number for number, node in enumerate(nodes)}
    edges = user("MATCH (a)-[r]->(b) RETURN elementId(a), elementId(b), type(r), properties(r)")
    schema = user("SHOW CONSTRAINTS YIELD createStatement") + user(
        "SHOW RANGE INDEXES YIELD createStatement, owningConstraint WHERE owningConstraint IS NULL"
    )
    return {
        "schema": [row[0] for row in schema],
        "nodes": [node[1:] for node in nodes],
        "relationships": [[numbers[start], numbers[end], *rest] for start, end, *rest in edges],
    }


def restore(user, path):
    sample = json.loads(path.read_text(), object_hook=lambda o: bytes.fromhex(o["hex"]) if "hex" in o else o)
    for statement in sample["schema"]:
        user(statement.replace(" FOR ", " IF NOT EXISTS FOR ", 1))
    made = [
        user(
            f"CREATE (n:`{'`:`'.join(np.atleast_1d(labels))}`) SET n = $values RETURN elementId(n)",
            values=values,
        )[0][0]
        for labels, values in sample["nodes"]
    ]
    for start, end, kind, values in sample["relationships"]:
        ends = "MATCH (a), (b) WHERE elementId(a) = $a AND elementId(b) = $b"
        user(
            f"{ends} CREATE (a)-[r:`{kind}`]->(b) SET r = $values", a=made[start], b=made[end], values=values
        )
    user("CALL db.awaitIndexes()")


def attach_typed(store, user, name):
    user.put_typed(name, typed_sample.DATA)
    labels, types = ["user", "movie", "tag"], ["rates", "marks"]
    renames, features = (
        [f"{name}{each}={each}" for each in labels + types],
        [f"{name}user.x", f"{name}movie.x"],
    )
    tokens = ([name + each for each in names] for names in (labels, types))
    source = Choice(*tokens, "both", ["uid"], features, None, renames, "w", "count").source()
    store.attach(name, source, mean_threshold=None, seed=3)
    typed_sample.change(store, name)


def write(path):
    with neo4j_server.running() as url, Neo4jStore(url) as store, closing(User(url)) as user:
        fill(store)
        store.attach(ATTACHED, user.put(ATTACHED, sample_data(False)), mean_threshold=32, seed=3)
        change(store, ATTACHED)
        attach_typed(store, user, typed_sample.ATTACHED)
        path.write_text(json.dumps(dump(user), default=lambda content: {"hex": content.hex()}) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
