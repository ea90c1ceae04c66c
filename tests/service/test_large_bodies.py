"""A list that is too long is refused by its length, before the body is parsed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from constgnn.http.lengths import check_lengths
from constgnn.operations.table import OPERATIONS
from constgnn.settings import read_settings
from constgnn_storage.errors import InvalidRequest, TooLarge
from constgnn_storage.names import MAX_WIDTH
from constgnn_storage.sampling.subgraphs import MOST_EDGES, MOST_NODES

TEXT = st.text('"\\,:[]{}né', max_size=4) | st.just("nodes")
VALUES = st.recursive(
    st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8
)


def check(route, body, indent=None, **options):
    content = bytearray(json.dumps(body, indent=indent).encode())
    check_lengths(OPERATIONS[f"POST {route}"].body, content, read_settings(**options))


@pytest.mark.parametrize(
    ("route", "field", "item", "limit"),
    [
        ("/embed", "nodes", 0, 4096),
        ("/classify-node", "nodes", "a,b", 4096),
        ("/score", "targets", 0, 100_000),
        ("/classify-graph", "nodes", 0, MOST_NODES),
        ("/classify-graph", "features", [1, 2], MOST_NODES),
        ("/classify-graph", "edges", [1, 2], MOST_EDGES),
    ],
)
def test_a_list_passes_at_its_limit_and_not_above(route, field, item, limit):
    check(route, {field: [item] * limit})
    with pytest.raises(TooLarge):
        check(route, {field: [item] * (limit + 1)})


def test_the_widest_rows_and_the_shortest_edges_pass_and_nothing_beyond():
    def assume(**changes):
        content = json.dumps({"assume": changes}, separators=",:").encode()
        check_lengths(OPERATIONS["POST /embed"].body, bytearray(content), read_settings())

    assume(upsert_nodes=[{"id": "[,", "features": [0] * MAX_WIDTH}] * 2, add_edges=[[0, 1]] * 300_000)
    assume(remove_nodes=[0] * 2 * MAX_WIDTH)
    with pytest.raises(InvalidRequest, match="65,537 items"):
        assume(upsert_nodes=[{"id": 0, "features": [0] * (MAX_WIDTH + 1)}])
    with pytest.raises(InvalidRequest, match="too short to be edges"):
        assume(add_edges=[[[[]]]] * 100_000)


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=2, max_size=5), st.lists(VALUES), VALUES, st.sampled_from([None, 1]))
def test_the_length_is_the_one_that_a_parser_finds(nodes, before, after, indent):
    with pytest.raises(TooLarge, match=f"^{len(nodes)} nodes"):
        check("/embed", {"node": before, "nodes": nodes, "assume": after}, indent, max_batch=1)
