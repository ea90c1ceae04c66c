import gzip

import numpy as np
import pytest

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers import Columns, read_graph, text

EDGES = [("1", "2"), ("2", "30"), ("30", "1")]


@pytest.fixture(params=[1, text.BLOCK_CHARS], ids=["line by line", "one block"])
def load(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARS", request.param)

    def load(edges, features=None, **options):
        (tmp_path / "e.csv").write_bytes(edges if isinstance(edges, bytes) else edges.encode())
        (tmp_path / "f.csv").write_bytes((features or "").encode())
        return read_graph(tmp_path / "e.csv", features and tmp_path / "f.csv", scratch=tmp_path, **options)

    return load


def pairs(graph):
    ids = graph.ids.to_pylist()
    return [(ids[source], ids[target]) for source, target in zip(graph.sources, graph.targets, strict=True)]


@pytest.mark.parametrize(
    "edges",
    [
        "1,2\n2,30\n30,1",
        "\ufeffSOURCE;Target\r\n1;2\r\n2;30\r\n30;1\r\n",
        "1\t2\r2\t30\r30\t1\r",
        "  1    2\n  2 \t30\n 30    1 \n",
        "1,\t2\n2,\t30\n30,\t1\n",
        '"from" "to"\n"1" "2"\n"2" "30"\n"30" "1"\n',
        '"1", "2"\n 2 , 30 \n"30",1\n',
        "# a, b\n% c\n\n1,2\n\n# later\n2,30\n,\n30,1\n\n",
        "Payments, by day\n\nsource,target\n1,2\n2,30\n30,1\n",
        "All of the payments\n1 2\n2 30\n30 1\n",
        "sep=;\nu;v;w\n1;2;0,5\n2;30;1,5\n30;1;2,5\n",
        "1 2 0,5\n2 30 1,5\n30 1 2,5\n",
        "payer,payee,\n1,2,\n2,30,\n30,1\n",
        ",source,,target\n,1,,2\n,2,,30\n,30,,1\n",
        "target,source\n2,1\n30,2\n1,30\n",
        "# dst src\n2 1\n30 2\n1 30\n",
        ",payer,payee\n0,1,2\n1,2,30\n2,30,1\n",
        ",0,1\n0,1,2\n1,2,30\n2,30,1\n",
        "sep=,\n1,2\n2,30\n30,1\n",
        "My graph\nsource target\n1 2\n2 30\n30 1\n",
        " payer | payee \n-------+-------\n 1 | 2\n 2 | 30\n 30 | 1\n",
        "1 2 {}\n2 30 {'weight': 2, 'kind': 'a b'}\n30 1 {'weight': 1}\n",
        "\ufeff1,2\n\ufeff2,30\n30,1\n",
        "# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t30\n30\t1\n",
        "% sym weighted\n% 3 3 3\n1 2 +1 100\n2 30 -1 200\n30 1 +1 300\n",
        "Source,Target,Type,Id,Label\n1,2,Undirected,0,\n2,30,Undirected,1,\n30,1,Undirected,2,\n",
        ":TYPE,:END_ID(P),since:int,:START_ID(P)\nK,2,5,1\nK,30,6,2\nK,1,7,30\n",
        "~id,~from,~to\n7,1,2\n8,2,30\n9,30,1\n",
        'source,target,memo\n1,2,"a,\n# ""b"""\n2,30,5" nail\n30,1,\n',
    ],
)
def test_spellings_of_one_edge_list(load, edges):
    graph = load(edges)
    assert pairs(graph) == EDGES
    assert graph.ids.to_pylist() == ["1", "2", "30"]
    assert graph.sources.dtype == graph.targets.dtype == np.int32
    assert graph.features.shape == (3, 0)
    assert not graph.directed


def test_ids_stay_text_and_repeats_stay_listed(load):
    ids = ["007", "7", "NA", "1e5", "a#1", "1" * 21, "Zoë", "a/b", "New York", "é" * 256]
    edges = [(node, "7") for node in ids] * 2
    listed = "source,target\n" + "".join(f"{a},{b}\n" for a, b in edges) + '"#x","a,b"\n'
    assert pairs(load(listed)) == [*edges, ("#x", "a,b")]


def test_notes_name_what_was_left_out(load):
    assert load("Payments\n# raw\nsource,target,weight\n1.0,2,5\n").notes == (
        "e.csv: skipped line 1 as a title: 'Payments'.",
        "e.csv: took line 3 as the header: 'source, target, weight'.",
        "e.csv: skipped 1 comment line(s).",
        "e.csv: ignored column(s) 'weight'; "
        "a table's times and edge features need --time-column and --edge-feature-columns, and weights need "
        "--weight-column.",
        "Ids are text: '1.0' is not the same node as the integer it spells.",
    )


def test_an_unclear_header_is_settled_by_the_option_or_by_features(load):
    edges = "ann,bob\ncy,dee\n"
    with pytest.raises(InvalidRequest, match=r"line 1: .*--header.*--no-header"):
        load(edges)
    assert pairs(load(edges, header=True)) == [("cy", "dee")]
    assert pairs(load(edges, header=False)) == [("ann", "bob"), ("cy", "dee")]
    assert pairs(load(edges, "cy,1\ndee,2\n")) == [("cy", "dee")]
    assert len(pairs(load(edges, "id,x\nann,1\nbob,1\ncy,1\ndee,2\n", header=False))) == 2


@pytest.mark.parametrize("edges", ["ann,bob\nbob,cy\n", "n1,n2\nn3,n4\n", "node1,node2\nnode2,node3\n"])
def test_a_first_row_like_the_others_is_an_edge(load, edges):
    assert len(pairs(load(edges))) == 2


@pytest.mark.parametrize(
    ("edges", "directed", "expected"),
    [
        ("from,to\n1,2\n", False, [("1", "2")]),
        ("# Directed graph\n1 2\n", False, [("1", "2")]),
        ("% asym unweighted\n% 1 2 2\n1 2\n", True, [("1", "2")]),
        ("Source,Target,Type\n1,2,Directed\n", True, [("1", "2")]),
        ("Source,Target,Type\n1,2,Undirected\n", False, [("1", "2")]),
        ("Source,Target,Type\n1,2,friend\n", False, [("1", "2")]),
        ("source,target,type\n1,2,directed\n2,3,UNDIRECTED\n", True, [("1", "2"), ("2", "3"), ("3", "2")]),
    ],
)
def test_direction(load, edges, directed, expected):
    graph = load(edges)
    assert (graph.directed, pairs(graph)) == (directed, expected)
    assert load(edges, directed=True).directed


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("", "is empty"),
        ("# nothing\n\n", "no rows"),
        ("source,target\n", "no edges"),
        ("1\n2\n", "line 1: '1' is one column"),
        ("1,2\n\n# c\n2,3\n3", r"line 5: 1 cell\(s\) where line 1 has 2"),
        ("1,2\n2,3,4\n", r"line 2: 3 cell\(s\)"),
        ("1,\n2,3\n", "line 1: the target is empty"),
        ('1,2\n2,"3', "line 2: a double quote is never closed"),
        ('1,2\n2,"3\n4,5"\n', "line 2: .*line break"),
        ("1,2\n#tag,3\n", "line 2: .*comment or a row"),
        ("1,2\n2,3 # why\n", "line 2: .*may start a comment"),
        ("source,target\n1,2\nsource,target\n", "line 3: the header appears again"),
        ("id,payer,payee\n1,2,3\n", "name them source and target"),
        ("txid,payer,payee\n1,2,3\n", "name them source and target"),
        ("ann knows bob\nbob knows cy\ncy likes ann\n", "line 1: column 2 may name a relation"),
        ("1 -> 2\n3 -> 4\n", "line 1: column 2 may name a relation"),
        ("".join(f"{i},{i % 4},{i % 5}\n" for i in range(12)), "line 1: column 1 may be an index"),
        ("0,1,1\n1,0,0\n1,0,0\n", "line 1: this looks like a matrix"),
        ("1: 2 3\n2: 1 3\n", "line 1: .*lists of neighbours"),
        ("(1, 2)\n(2, 3)\n", "line 1: the brackets"),
        ("13 12\n" + "".join(f"{i} {i + 1}\n" for i in range(12)), "line 1: 13 and 12 may count"),
        ("target,payer\n1,2\n", "name them source and target"),
        ("source,target,type\n1,2,Directed\n2,3,Mutual\n", "line 3: the type is 'Mutual'"),
        ("1,2\n2," + "é" * 257, "line 2: .* 514 bytes"),
        ("%%MatrixMarket matrix\n3 3 1\n1 2 1\n", "line 1: .* is not a banner"),
        ("*Vertices 2\n*Edges\n1 2\n", "does not start a table"),
        ("1,Zoë\n".encode("latin-1"), "not UTF-8"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_edges(load, edges, message):
    with pytest.raises(InvalidRequest, match=rf"e\.csv.*{message}"):
        load(edges)


@pytest.mark.parametrize(
    "features",
    [
        "c,0.5,-1\nb,2,3e2\na,4,5\n",
        "ID;x;y\nc;0,5;-1\nb;2;300\na;4;5\n",
        'id,x,y\nc,"0,5",-1\nb,+2,300\na,4,5\n',
        "Vectors\nsku x y\nc  .5 \N{MINUS SIGN}1\nb  2. 300\na  4  5\n",
        ",0,1\nc,0.5,-1\nb,2,300\na,4,5\n",
        'id,vector\nc,"[0.5, -1]"\nb,"[2, 300]"\na,[4. 5.]\n',
        "name,v:float[],key:ID,:LABEL\nCy,0.5;-1,c,P\nBo,2;300,b,P\nAl,4;5,a,P\n",
        "~id,~label,x:Double,city:String,y:Int\nc,P,0.5,Oslo,-1\nb,P,2,,300\na,P,4,Rome,5\n",
        "Id,Label,timeset,x,y\nc,Cy,,0.5,-1\nb,Bo,,2,300\na,Al,,4,5\n",
        "x,y,ID\n0.5,-1,c\n2,300,b\n4,5,a\n",
        ",id,x,y\n0,c,0.5,-1\n1,b,2,300\n2,a,4,5\n",
    ],
)
def test_spellings_of_one_feature_table(load, features):
    graph = load("a,b\n", features)
    assert graph.ids.to_pylist() == ["c", "b", "a"]
    assert (graph.sources.tolist(), graph.targets.tolist()) == ([2], [1])
    assert isinstance(graph.features, np.memmap)
    assert graph.features.dtype == np.float32
    assert graph.features.tolist() == [[0.5, -1], [2, 300], [4, 5]]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("id,x\na,1\n", r"e\.csv, line 2: node 'b' has no row in .*f\.csv"),
        ("a,1\nb,2\na,3\n", "line 3: the id 'a' is repeated"),
        ("a,1,2\nb,2\n", r"line 2: 2 cell\(s\)"),
        ("a,1\nb,2,3\nc,4,5\n", r"line 2: 3 cell\(s\)"),
        ("id,x,y\na,1,2\nb,,2\n", "line 3: column 'x' is empty"),
        ("a,,1\nb,,2\n", "line 1: column 2 is empty"),
        ("a,1\nb,2\nc,red\nd,4\n", "line 3: column 2 holds 'red', which is not a number"),
        ("a,nan\nb,2\n", "line 1: .*not a finite"),
        ("a,1\nb,1e39\n", "line 2: .*'1e39', which is not a finite float32"),
        ("a;1,234\nb;2\n", "line 1: .*thousands"),
        ("a;1.234\nb;2,5\n", "line 2: .*thousands"),
        ("0,1,2\na,1,2\nb,3,4\n", "--header"),
        ("id,x\n", "no rows"),
    ],
)
def test_bad_features(load, features, message):
    with pytest.raises(InvalidRequest, match=message):
        load("source,target\na,b\n", features)


@pytest.mark.parametrize(
    ("edges", "source", "target"),
    [
        ("when,Payee,Payer\nMon,2,1\nTue,30,2\nWed,1,30\n", "payer", "PAYEE"),
        ("1 knows 2\n2 knows 30\n30 likes 1\n", "1", "3"),
    ],
)
def test_options_choose_the_ends(load, edges, source, target):
    assert pairs(load(edges, columns=Columns(source, target))) == EDGES


@pytest.mark.parametrize(
    ("features", "columns"),
    [
        ("city,y,key,x\nOslo,2,a,1\nRome,4,b,3\n", Columns(id="key", features=["x", "y"])),
        ("a 1 2 Theory\nb 3 4 Systems\n", Columns(features=["2..3"])),
    ],
)
def test_options_choose_the_ids_and_the_features(load, features, columns):
    graph = load("a,b\n", features, columns=columns)
    assert (graph.ids.to_pylist(), graph.features.tolist()) == (["a", "b"], [[1, 2], [3, 4]])
    assert any("ignored column(s)" in note for note in graph.notes)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (Columns("source", "payee"), "no column 'payee'. Its header has 'source', 'target'"),
        (Columns("source", "1"), "both column 1"),
        (Columns(id="id"), "needs --features"),
    ],
)
def test_bad_column_options(load, columns, message):
    with pytest.raises(InvalidRequest, match=message):
        load("source,target\n1,2\n", columns=columns)


def test_one_end_is_not_chosen_without_the_other():
    with pytest.raises(InvalidRequest, match="go together"):
        Columns("source")


def test_a_long_table_with_an_unnamed_index_is_no_lookalike(load):
    edges = [(str(i % 4), str(i % 5)) for i in range(12)]
    assert (
        pairs(load(",payer,payee\n" + "".join(f"{i},{a},{b}\n" for i, (a, b) in enumerate(edges)))) == edges
    )


def test_two_kinds_of_node_keep_their_own_numbers(load):
    assert pairs(load("% bip unweighted\n1 1\n")) == [("left:1", "right:1")]
    assert pairs(load(":START_ID(User),:END_ID(Film)\n1,1\n")) == [("User:1", "Film:1")]


@pytest.mark.parametrize(
    ("edges", "note"),
    [
        ("source,target\na,NULL\n", "'NULL' is a node"),
        ("1,2\n2,1.23E+11\n", "'1.23E+11' is not the same node"),
    ],
)
def test_what_may_be_a_mistake_is_pointed_out(load, edges, note):
    assert note in " ".join(load(edges).notes)


def test_progress_ends_each_stage_at_its_total(load):
    seen = {}
    load("1,2\n", "1,0.5\n2,0.5\n", progress=lambda stage, *counts: seen.update({stage: counts}))
    assert seen == {"Reading features": (12, 12), "Reading edges": (4, 4)}


def test_gzip_whole_and_cut(tmp_path):
    path, packed = tmp_path / "e.tsv.gz", gzip.compress(b"1\t2\n2\t30\n30\t1\n")
    path.write_bytes(packed)
    assert pairs(read_graph(path, scratch=tmp_path)) == EDGES
    for size in range(len(packed)):
        path.write_bytes(packed[:size])
        with pytest.raises(InvalidRequest, match=r"e\.tsv\.gz"):
            read_graph(path, scratch=tmp_path)
