"""Published files, loaded by the command line and by a reader that shares no parser with it."""

import csv
import gzip
from xml.etree import ElementTree

import networkx as nx
import pytest

from support.real_data import real_path


def edge_list(path):
    return nx.read_edgelist(path)


def matrix_market(path):
    size, *entries = (line for line in path.read_text().splitlines() if not line.startswith("%"))
    graph = nx.parse_edgelist(entries)
    graph.add_nodes_from(str(node + 1) for node in range(int(size.split()[0])))
    return graph


def graphml(path):
    root = ElementTree.parse(path)
    graph = nx.DiGraph((edge.get("source"), edge.get("target")) for edge in root.iterfind(".//{*}edge"))
    graph.add_nodes_from(node.get("id") for node in root.iterfind(".//{*}node"))
    return graph


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def neptune(path):
    return nx.Graph((row["~from"], row["~to"]) for row in rows(path))


def tu(folder):
    graph = nx.read_edgelist(folder / "MUTAG_A.txt", delimiter=",", nodetype=int)
    graph.add_nodes_from(range(1, len((folder / "MUTAG_graph_indicator.txt").read_text().split()) + 1))
    return graph


def counts(graph):
    return (
        f": {len(graph):,} nodes, {graph.number_of_edges():,} {'' if graph.is_directed() else 'un'}directed "
        f"edges, {nx.number_of_selfloops(graph):,} of them self-loops"
    )


@pytest.mark.parametrize(
    ("sample", "reader"),
    [
        ("snap/as20graph.txt", edge_list),
        ("matrix_market/chesapeake.mtx", matrix_market),
        ("graphml/air-routes-small-latest.graphml", graphml),
        ("neptune_csv/air-routes-latest-edges.csv", neptune),
        ("tu/MUTAG", tu),
    ],
)
def test_counts_equal_those_of_another_reader(cli, tmp_path, sample, reader):
    path = real_path(f"formats/{sample}")
    expected = counts(reader(path))
    assert expected in cli("load", path).out
    if path.is_file():
        (packed := tmp_path / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
        assert expected in cli("load", packed, "--replace").out


def test_neptune_nodes_bring_their_numeric_properties(cli):
    edges, nodes = (
        real_path(f"formats/neptune_csv/air-routes-latest-{part}.csv") for part in ("edges", "nodes")
    )
    graph = nx.DiGraph((row["~from"], row["~to"]) for row in rows(edges))
    graph.add_nodes_from(row["~id"] for row in rows(nodes))
    load = ["load", edges, "--features", nodes, "--directed"]
    assert "line 2: column 'runways:int' is empty" in cli(*load).err
    assert f"{counts(graph)}, 5 features" in cli(*load, "--fill", "mean").out
