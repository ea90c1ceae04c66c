"""A stored sample of events, named features, and a model whose messages and head read edges.

`python -m support.event_sample NAME.zip`, run in tests/, writes it as `home_sample` writes its own.
"""

import sys
from pathlib import Path

import pandas as pd
import torch

from support import home_sample
from support.events import Judge

GRAPH = "events"
ASKED = [{"source": "a", "target": target, "features": {"amount": 3, "channel": "web"}} for target in "bcd"]


def fill(gnn):
    torch.manual_seed(0)
    accounts = pd.DataFrame({"id": [*"abc"], "country": ["NZ", "DE", "NZ"]})
    payments = pd.DataFrame({"tx": range(6), "source": [*"aabbcc"], "target": [*"bbccaa"], "at": range(6)})
    payments = payments.assign(amount=payments.tx / 2, channel=["web", "shop"] * 3)
    columns = {"edge_id_column": "tx", "edge_feature_columns": ["amount", "channel"], "time_column": "at"}
    options = {"categorical": ["country", "channel"], "directed": True, "window": 10, "seed": 3}
    gnn.load(payments, accounts, graph=GRAPH, **columns, **options)
    gnn.import_module(Judge(inputs=3, features=4), model=GRAPH, graph=GRAPH, index=True)
    gnn.change(GRAPH, add_edges=[ASKED[2] | {"id": "new", "time": 10}], create_nodes=True)


def facts(gnn):
    entry = gnn.graphs()[GRAPH].model_dump(include={"edges", "clock", "window", "edge_feature_names"})
    found = (gnn.classify_edges(ASKED, graph=GRAPH, model=GRAPH, epsilon=each) for each in (0.1, 0))
    return {
        "indexes": [[each.model_version, each.tolerance] for each in gnn.graphs()[GRAPH].indexes],
        "graph": entry | {"ids": sorted(gnn.to_pyg(GRAPH).edge_id)},
        "chances": [each.probabilities["1"] for answers in found for each in answers],
    }


if __name__ == "__main__":
    home_sample.write(Path(sys.argv[1]), fill, facts)
