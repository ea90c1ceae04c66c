"""Two public streams of events, and a model that is trained on the first four fifths of each."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from support import events
from support.real_data import real_path

LAYERS = {"GINE": events.gine, "GAT": events.gat}
CLASSES = ["honest", "fraud"]


class Scaled(events.Judge):
    """Where the label follows from the edge's own feature, the head does not see that."""

    def __init__(self, layer, scale, sees_own):
        super().__init__(layer, 1, 32, 1)
        self.scale, self.own = scale, sees_own / scale

    def forward(self, x, edge_index, edge_attr, edge_label_index, edge_label_attr):
        return super().forward(
            x, edge_index, edge_attr / self.scale, edge_label_index, edge_label_attr * self.own
        )


class Stream(NamedTuple):
    table: pd.DataFrame
    """In time order, with id, source, target, value, time and label. Accounts are numbered from 0."""
    x: torch.Tensor
    """Zero for the accounts that first appear in the last fifth."""
    window: float
    scale: float
    sees_own: bool

    @property
    def cut(self):
        return len(self.table) * 4 // 5

    def held(self, count):
        """What the graph holds once so many have been written."""
        past = self.table[:count]
        return past[past.time > past.time.max() - self.window]

    def logits(self, module, count, asked):
        return module(self.x, *tensors(self.held(count)), *tensors(asked))

    def trained(self, layer, steps=60):
        torch.manual_seed(0)
        module, start = Scaled(LAYERS[layer], self.scale, self.sees_own), self.cut * 9 // 10
        given, asked = tensors(self.held(start)), self.table[start : self.cut]
        optimiser, labels = (
            torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-4),
            torch.tensor(asked.label.values),
        )
        for _ in range(steps):
            optimiser.zero_grad()
            functional.cross_entropy(module(self.x, *given, *tensors(asked)), labels.long()).backward()
            optimiser.step()
        return module.eval().requires_grad_(False)

    def load(self, gnn, **options):
        past = self.table[: self.cut]
        known = np.unique(past[["source", "target"]])
        accounts = pd.DataFrame({"id": known, "x": self.x[known, 0].numpy()})
        columns = {"edge_id_column": "id", "edge_feature_columns": ["value"], "time_column": "time"}
        gnn.load(past.drop(columns="label"), accounts, directed=True, window=self.window, **columns | options)


def tensors(table):
    return torch.tensor(table[["source", "target"]].values.T), torch.tensor(table[["value"]].values).float()


def spelt(table):
    rows = table[["id", "source", "target", "time"]].to_dict("records")
    return [row | {"features": [value]} for row, value in zip(rows, table.value.tolist(), strict=True)]


def stream(name):
    names = ["source", "target", "value", "time"]
    if name == "amlsim":
        table = pd.read_csv(real_path("events/amlsim/transactions.csv"), header=0, names=names)
        accounts = pd.read_csv(real_path("events/amlsim/nodes.csv"))
        table["label"] = (accounts.isFraud.values[table.source] & accounts.isFraud.values[table.target]) > 0
        x, rest = accounts.init_balance.values / 200, (90, 300, True)
    else:
        table = pd.read_csv(real_path("typed/bitcoin_otc/ratings.csv"), names=names)
        table["label"] = table.value < 0
        x, rest = np.zeros(table[["source", "target"]].values.max() + 1), (365 * 86_400, 10, False)
    table = table.sort_values("time", kind="stable", ignore_index=True).rename_axis("id").reset_index()
    known = np.isin(np.arange(len(x)), table[: len(table) * 4 // 5][["source", "target"]])
    return Stream(table, torch.tensor(x * known).float()[:, None], *rest)
