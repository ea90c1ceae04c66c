import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers import read_labels
from support.graphs import graph_data


@pytest.fixture
def read(tmp_path, publish):
    """The labels by id, and the notes."""
    graph = publish(graph_data([0], [1], np.zeros((4, 0)), ids=["0", "1", "007", "NA"]))

    def read(content):
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path := tmp_path / "y.parquet")
        else:
            (path := tmp_path / "y.csv").write_bytes(content.encode())
        notes = []
        vertices, labels = read_labels(path, graph, notes.append)
        return dict(zip(graph.ids(vertices), labels, strict=True)), " ".join(notes)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "0 1\n1 0\n",
        '\ufeffLabels of May\r\r"ID";"Class"\r0;1,0\r1;0,0\r',
        "class,account\n1,0\n0,1\n",
        ",0\n0,1\n1,0\n",
        "split,id,label\ntrain,0,1\ntest,1,0\n",
        {"label": [1.0, 0.0, None], "id": ["0", "1", "NA"]},
    ],
)
def test_spellings_of_one_label_table(read, content):
    assert read(content)[0] == {"0": "1", "1": "0"}


def test_the_notes_say_what_was_left_out_or_looks_mistaken(read):
    labels, notes = read("id,label,split\n0,ok,a\n1,OK,a\n007,unknown,b\nNA,NA,b\n")
    assert labels == {"0": "ok", "1": "OK", "007": "unknown"}
    for part in ("ignored column(s) 'split'", "left out 1 row(s)", "letter case", "'unknown' is a class"):
        assert part in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",1\n0,1\n", "line 1: the node id is empty"),
        ("id,label\n7,a\n", "line 2: .* no node '7'"),
        ("0,a\n1,b\n0,b\n", "line 3: node '0' is labelled both 'a' and 'b'"),
        ("ghost,a\n0,a\n", "line 1: .* no node 'ghost'"),
        ("id,cat,dog\n0,1,0\n", "which of its 3 columns"),
        ({"id": [0], "label": [[1, 2]]}, "row 1: the label is a list"),
    ],
)
def test_bad_labels(read, content, message):
    with pytest.raises(InvalidRequest, match=message):
        read(content)
