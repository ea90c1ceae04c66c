"""Input that would lose edges, merge nodes or round values stops the load or is named."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from constgnn import InvalidRequest, Local
from constgnn_storage.readers.kinds import are_one_kind
from support import pyg
from support.loading import stored, write

PATH = [f"{node}\t{node + 1}\n" for node in range(20)]
BOTH_WAYS = [f"{a}\t{b}\n" for node in range(20) for a, b in ((node, node + 1), (node + 1, node))]
SNAP = "# Nodes: 21 Edges: 20\n"
TU = {"t/T_graph_indicator.txt": "1\n1\n1\n2\n2\n2\n"}
BIG = 2**26 + 1


@pytest.fixture
def local(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Local(home, device="cpu") as local:
        yield local


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"e.txt": SNAP + "".join(PATH[:19])}, "e.txt"),
        ({"e.txt": SNAP + "".join(PATH[:10])}, "e.txt"),
        ({"e.txt": SNAP + "".join(BOTH_WAYS[:30])}, "e.txt"),
        ({"e.txt": "# Nodes: 1,001\n# Edges: 1,000\n" + "".join(PATH)}, "e.txt"),
        ({"e.txt": "% sym unweighted\n% 20 21 21\n" + "".join(PATH[:7])}, "e.txt"),
        ({"e.txt": "% sym unweighted\n% 20 21 21\n" + "".join(PATH[:10])}, "e.txt"),
        ({"o/edge.csv": "0,1\n", "o/num-edge-list.csv": "3\n"}, "o/edge.csv"),
        ({"e.graphml": '<graphml><graph parse.edges="1"><node id="a"/></graph></graphml>'}, "e.graphml"),
        ({**TU, "t/T_A.txt": "1,2\n4,5\n", "t/T_edge_labels.txt": "0\n0\n0\n"}, "t"),
        ({**TU, "t/T_A.txt": "1,2\n2,1\n"}, "t"),
        ({"t/T_graph_indicator.txt": "1\n1\n2\n2\n3\n3\n", "t/T_A.txt": "1,2\n3,4\n"}, "t"),
    ],
)
def test_a_file_that_is_cut_short_replaces_nothing(local, files, source):
    before = local.load([(node, node + 1) for node in range(20)]).info
    write(files)
    with pytest.raises(InvalidRequest, match="cut short"):
        local.load(source, replace=True)
    assert (local.graphs()["default"].version, local.graphs()["default"].edges) == (before.version, 20)


@pytest.mark.filterwarnings("ignore:.*counts each edge twice")
def test_headers_that_count_another_way_load(local):
    for count, rows in ((20, PATH), (20, BOTH_WAYS), (40, BOTH_WAYS), (40, PATH), (19, PATH)):
        write({"e.txt": f"# Nodes: 21 Edges: {count}\n" + "".join(rows)})
        assert local.load("e.txt", replace=True).info.edges == 20


def test_graphs_that_are_each_numbered_from_1_are_not_merged(local):
    for owners in ("1\n1\n1\n2\n2\n", "1\n1\n2\n2\n2\n"):
        write({"t/T_graph_indicator.txt": owners, "t/T_A.txt": "1,2\n2,3\n1,2\n"})
        with pytest.raises(InvalidRequest, match="numbered in each graph alone"):
            local.load("t")


def test_names_tell_one_kind_of_node_from_two():
    one = """source,target from,to src,dst follower,followee sender,receiver payer,payee user1,user2 u,v a,b
        citing,cited nameOrig,nameDest FromNodeId,ToNodeId SrcNId,DstNId txId1,txId2 id_1,id_2 0,1 head,tail
        from_address,to_address fromuser,touser user_id,friend_id paper_id,cited_paper_id id,parent_id
        employee,manager origin,destination PULocationID,DOLocationID node_a,node_b proteinA,proteinB
        SENDER_ACCOUNT_ID,RECEIVER_ACCOUNT_ID ~from,~to :START_ID,:END_ID category,parent src_ip,dst_ip"""
    two = """userId,movieId student,course patient_id,drug_id uid,iid u,i uid,vid id,customer buyer,seller
        source_user,target_item sender,group user,user_group page_id,follower_id 用户,商品 userid,topicid
        user1,item2 aid,bid"""
    assert [pair for pair in one.split() if not are_one_kind(*pair.split(","))] == []
    assert [pair for pair in two.split() if are_one_kind(*pair.split(","))] == []


def test_columns_of_different_things_that_share_ids_ask(local, cli, home):
    table = pd.DataFrame({"student_id": [1, 1, 2], "course_id": [1, 2, 3]})
    with pytest.raises(InvalidRequest, match=r"--source-type student --target-type course.*--shared-ids"):
        local.load(table, source_column="student_id", target_column="course_id")
    assert local.load(table, source_type="student", target_type="course").info.nodes == 5
    assert local.load(table.assign(course_id=[7, 8, 9]), replace=True).info.nodes == 5
    table.to_csv("e.csv", index=False)
    cli("load", "e.csv", "--shared-ids", "--replace")
    assert sorted(stored(home).features) == ["1", "2", "3"]


@pytest.mark.parametrize("types", [{}, {"source_type": "n", "target_type": "n"}])
def test_two_weights_for_one_edge_ask(local, home, types):
    def load(rows, **options):
        write({"e.csv": f"source,target,amount\n{rows}"})
        local.load("e.csv", weight_column="amount", replace=True, **types, **options)
        return sorted(stored(home).edges.values())

    with pytest.raises(InvalidRequest, match=r"two weights, 5.0 and 7.0. Pass --duplicates count"):
        load("a,b,5\nb,c,1\na,b,7\n", directed=True)
    with pytest.raises(InvalidRequest, match="unless you pass --directed"):
        load("a,b,5\nb,a,7\n")
    assert load("a,b,5\nb,a,7\n", directed=True) == [5, 7]
    assert load("a,b,5\na,b,7\n", duplicates="count") == [12, 12]
    assert load("a,b,5\na,b,7\n", duplicates="merge") == [7, 7]


@pytest.mark.parametrize("form", ["frame", "pandas csv", "sql csv", "toml"])
def test_an_empty_foreign_key_is_skipped_on_request(local, home, form):
    frame = pd.DataFrame({"order": [10, 11, 12], "customer": [1, np.nan, 2], "paid": [5, np.nan, 7]})
    frame.to_csv("pandas.csv", index=False)
    toml = "[[nodes]]\ntype='o'\n[[nodes]]\ntype='c'\n[[relations]]\nfile='pandas.csv'\n"
    toml += "source_type='o'\ntarget_type='c'\nweight_column='paid'\n"
    write({"sql.csv": "order,customer,paid\n10,1,5\n,,0\n11,NULL,\n12,2,7\n", "g.toml": toml})
    source = {"frame": frame, "pandas csv": "pandas.csv", "sql csv": "sql.csv", "toml": "g.toml"}[form]
    options = {} if form == "toml" else {"source_type": "o", "target_type": "c", "weight_column": "paid"}
    with pytest.raises(InvalidRequest, match=r"is empty.*--skip-empty.*skip_empty = true"):
        local.load(source, **options)
    write({"g.toml": f"{toml}skip_empty = true"})
    local.load(source, **options, skip_empty=form != "toml")
    assert sorted(stored(home).features) == ["c:1", "c:2", "o:10", "o:11", "o:12"]
    assert stored(home).of("to") == {("o:10", "c:1"): 5, ("o:12", "c:2"): 7}


def test_a_skipped_row_keeps_its_node_and_a_name_is_no_gap(local, cli, home):
    write({"e.csv": "source,target\nZA,NA\nIS,\n,NZ\n"})
    assert (
        "skipped 2 edge(s) with an empty end, the first in line 3" in cli("load", "e.csv", "--skip-empty").out
    )
    assert stored(home) == ({"ZA": [], "NA": [], "IS": [], "NZ": []}, {("ZA", "NA"): 1, ("NA", "ZA"): 1})


@pytest.mark.parametrize("column", ["stars", 3])
@pytest.mark.parametrize("bad", ["", "NaN", "high", "1e30"])
def test_a_bad_weight_is_blamed_on_its_own_line(local, column, bad):
    write({"e.csv": f"who,film,stars\nann,m1,4\nann,m2,{bad}\nbob,m1,2.5\n"})
    with pytest.raises(InvalidRequest, match="line 3: "):
        local.load("e.csv", weight_column=column)
    write({"e.csv": "ann,up,\nbob,ran,2\n"})
    with pytest.raises(InvalidRequest, match="line 1: column 3 is empty"):
        local.load("e.csv", weight_column=3)


def test_whole_numbers_that_float32_rounds_are_named(local):
    pairs, x, hetero = [(0, 1)], np.array([[1, 2], [3, BIG]]), pyg.data.HeteroData()
    hetero["n"].x, hetero["n", "to", "n"].edge_index = torch.tensor(x), torch.tensor([[0], [1]])
    network = nx.Graph([(0, 1, {"w": BIG})])
    nx.set_node_attributes(network, {0: 1, 1: BIG}, "code")
    write({"e.csv": f"source,target,w\n0,1,{BIG}\n", "x.csv": f"id,code\n0,1\n1,{BIG}\n"})
    write(
        {
            "t/T_A.txt": "1,2\n2,1\n",
            "t/T_graph_indicator.txt": "1\n1\n",
            "t/T_node_attributes.txt": f"1\n{BIG}",
        }
    )
    for source, options, place in (
        ("e.csv", {"features": "x.csv"}, "x.csv, column 'code', line 3"),
        ("e.csv", {"features": x.astype(float), "fill": "mean"}, "feature 1"),
        ("e.csv", {"weight_column": "w"}, "e.csv, column 'w', line 2"),
        ("t", {}, "T_node_attributes.txt, feature 0"),
        (pairs, {"features": sparse.csr_array(x)}, "feature 1"),
        (pairs, {"features": pd.DataFrame({"id": [0, 1], "code": [1, BIG]})}, "column 'code', row 2"),
        (pairs, {"weights": [BIG]}, r"weights\[0\]"),
        (network, {"feature_columns": ["code"]}, "'code' of node '1'"),
        (network, {"weight_column": "w"}, "from '0' to '1'"),
        (hetero, {}, "type 'n', feature 1"),
    ):
        with pytest.warns(UserWarning, match=f"{place}: {BIG} is stored as {BIG - 1}"):
            local.load(source, replace=True, **options)
    assert not local.load(pairs, [[2**26, 0.1], [BIG + 0.5, 1e30]], replace=True).warnings
