"""What the commands erase outside a graph's own log and arrays."""

import numpy as np
import pytest

import constgnn
from constgnn_storage.scratch import scratch_in
from support.traces import files_with

GONE, FEATURES = "gone@example.com", [0.123, 1.456, 0.789]


@pytest.mark.parametrize("command", [["compact"], ["drop", "default"]])
def test_a_killed_loads_scratch_files_go_and_a_running_ones_stay(cli, home, command):
    cli("create", "default", "--features", 3)
    with scratch_in(home) as running:
        (running / "part").write_text("kept")
        (home / ".scratch-killed").mkdir()
        (home / ".scratch-killed/part").write_bytes(GONE.encode() + np.float32(FEATURES).tobytes())
        assert cli(*command).code == 0
        assert files_with(home, GONE, FEATURES) == [] and (running / "part").read_text() == "kept"
    assert not list(home.glob(".scratch*"))


def test_a_graph_that_loses_its_only_node_keeps_no_centre(cli, home):
    with constgnn.Local(home) as gnn:
        gnn.create("default", features=3)
        gnn.change(upsert_nodes={GONE: FEATURES}), gnn.change(remove_nodes=[GONE])
        assert cli("compact").code == 0 and files_with(home, GONE, FEATURES) == []
