"""Loading edges with ids, features and times."""

from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
import torch

from constgnn import InvalidRequest, Local
from support.pyg import data

MIDNIGHT = 1706659200
OPTIONS = {"edge_id_column": "tx", "edge_feature_columns": ["amount"], "time_column": "at", "directed": True}


@pytest.fixture
def gnn(home):
    with Local(home) as opened:
        yield opened


@pytest.fixture
def table(tmp_path):
    def write(*rows):
        (path := tmp_path / "e.csv").write_text("\n".join(["tx,source,target,amount,at", *rows, ""]))
        return path

    return write


def listed(gnn, node="b"):
    return sorted((each.id, each.node, each.features, each.time) for each in gnn.neighbors(node).neighbors)


@pytest.mark.parametrize(
    "time",
    [
        *(
            "2024-01-31",
            "2024-01-31T00:00:00",
            "2024-01-31 00:00:00.000",
            "2024-01-31T00:00:00Z",
            "2024/01/31",
        ),
        *(
            "2024-01-31T05:30:00+05:30",
            "2024-01-30 19:00-0500",
            "2024-01-31 00:00:00 UTC",
            "20240131T000000Z",
        ),
        *("1706659200", "1706659200.0", "1.7066592e9"),
    ],
)
def test_a_time_in_text_loads_alike_however_it_is_spelt(gnn, table, time):
    gnn.load(table(f"t1,a,b,1.5,{time}"), window="90d", **OPTIONS)
    assert listed(gnn) == [("t1", "a", [1.5], MIDNIGHT)]


@pytest.mark.parametrize(
    "times",
    [
        *(pa.array([datetime(2024, 1, 31)], pa.timestamp(unit)) for unit in ("ms", "us", "ns")),
        pa.array([datetime(2024, 1, 31, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo")),
        pa.array([date(2024, 1, 31)]),
        pa.array([MIDNIGHT]),
    ],
)
def test_a_time_in_parquet_loads_alike_too(gnn, times):
    columns = {"tx": [1], "source": ["a"], "target": ["b"], "amount": [1.5], "at": times}
    gnn.load(pa.table(columns), window=timedelta(days=1), **OPTIONS)
    assert listed(gnn) == [("1", "a", [1.5], MIDNIGHT)] and gnn.graphs()["default"].window == 86_400


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("t2,a,b,1,01/02/2024", "its day or its month first"),
        ("t2,a,b,1,2024-13-01", "ISO 8601"),
        ("t2,a,b,1,20240131", "only dates, or only numbers"),
        ("t2,a,b,1,", "time is empty"),
        ("t2,a,b,inf,2024-01-31", "not a finite"),
        ("t2,a,b,,2024-01-31", "'amount' is empty"),
        (",a,b,1,2024-01-31", "id is empty"),
    ],
)
def test_a_bad_cell_is_refused_with_its_line(gnn, table, row, cause):
    with pytest.raises(InvalidRequest, match=f"line 3.*{cause}"):
        gnn.load(table("t1,a,b,1,2024-01-30", row), **OPTIONS)
    assert not gnn.graphs()


@pytest.mark.parametrize("time", [MIDNIGHT * 1000, 20240131, 45322, 149])
def test_a_span_is_refused_where_the_times_are_not_seconds(gnn, table, time):
    with pytest.raises(InvalidRequest, match="does not look like seconds"):
        gnn.load(table(f"t1,a,b,1,{time}"), window="90d", **OPTIONS)


def test_a_load_keeps_the_last_row_of_each_id_that_lies_in_the_window(gnn, table):
    with pytest.warns(UserWarning, match="1 rows were replaced"):
        report = gnn.load(
            table("t1,a,b,1,50", "t2,a,b,2,41", "t3,c,b,3,40", "t1,a,b,4,49"), window=10, **OPTIONS
        )
    assert listed(gnn) == [("t1", "a", [4], 49), ("t2", "a", [2], 41)]
    assert "3 nodes, 2 directed edges" in str(report) and "clock is at 50" in str(report)


def test_a_toml_file_gives_one_relation_events_and_leaves_another_plain(gnn, table, tmp_path):
    table("t1,a,b,1,50")
    (tmp_path / "owns.csv").write_text("source,target\na,c\n")
    (path := tmp_path / "graph.toml").write_text(
        'window = 10\n[[nodes]]\ntype = "user"\n[[nodes]]\ntype = "shop"\n'
        '[[relations]]\nfile = "e.csv"\nsource_type = "user"\ntarget_type = "shop"\nrelation = "pays"\n'
        'edge_id_column = "tx"\nedge_feature_columns = ["amount"]\ntime_column = "at"\n'
        '[[relations]]\nfile = "owns.csv"\nsource_type = "user"\ntarget_type = "shop"\nrelation = "owns"\n'
    )
    gnn.load(path)
    assert listed(gnn, "shop:b") == [("t1", "user:a", [1], 50)]
    assert gnn.change(now=60).expired == 1 and listed(gnn, "user:a") == [(None, "shop:c", [], None)]


def test_a_data_is_undirected_only_if_both_directions_carry_the_same(gnn):
    edges, features = (
        torch.tensor([[0, 0, 1, 1], [1, 1, 0, 0]]),
        torch.tensor([[1.0, 2], [3, 4], [3, 4], [1, 2]]),
    )
    info = gnn.load(data.Data(None, edges, features, time=torch.tensor([5, 6, 6, 5]))).info
    assert (info.directed, info.edge_count, info.events.clock) == (False, 2, 6)
    info = gnn.load(data.Data(None, edges, features, edge_time=torch.tensor([5, 6, 5, 6])), replace=True).info
    assert (info.directed, info.edge_count) == (True, 4)
    plain = data.Data(None, edges, features, time=torch.arange(4))
    assert not gnn.load(plain, edge_feature_columns=[], time_column=False, replace=True).info.events
