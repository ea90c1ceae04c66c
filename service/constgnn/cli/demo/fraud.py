"""The demo's generated payments, and a model in plain torch that classifies a new one."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential, functional

from constgnn_models.importers import from_module
from constgnn_models.model.model import Model
from constgnn_storage.arrays import Floats, Ints32
from constgnn_storage.graph.data import GraphData, Progress
from constgnn_storage.graph.events import EventRows
from constgnn_storage.graph.fields import Field
from constgnn_storage.graph.oracles import Graph

_ACCOUNTS, _MULES, _ORDINARY, _COLLECTED = 1000, 50, 4000, 8
_WIDTH, _STEPS, _ASKED, _USUAL_AMOUNT = 16, 120, 512, 300


class Judge(torch.nn.Module):
    """One round of messages that carry amounts, and a head on the payer, the payee and the new amount."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.update = Linear(2, _WIDTH), Linear(_WIDTH, _WIDTH)
        self.head = Sequential(Linear(2 * _WIDTH + 1, _WIDTH), ReLU(), Linear(_WIDTH, 2))

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        edge_label_index: Tensor,
        edge_label_attr: Tensor,
    ) -> Tensor:
        messages = self.message(torch.cat([x[edge_index[0]], edge_attr / _USUAL_AMOUNT], 1)).relu()
        z = self.update(
            x.new_zeros(x.size(0), _WIDTH).index_add_(0, edge_index[1], messages) / _COLLECTED
        ).tanh()
        ends = z[edge_label_index[0]], z[edge_label_index[1]]
        logits: Tensor = self.head(torch.cat([*ends, edge_label_attr / _USUAL_AMOUNT], 1))
        return logits


def graph() -> GraphData:
    ages, ends, amounts = _payments()
    names = pa.array([f"tx{at}" for at in range(len(amounts))], pa.large_string())
    events = EventRows(amounts, np.full(len(names), np.nan), names, False, fields={None: (Field("amount"),)})
    ids = pa.array(np.arange(_ACCOUNTS)).cast(pa.large_string())
    return GraphData(ids, ends[0], ends[1], ages, True, counted=True, events=events)


def trained(stored: Graph, progress: Progress) -> Model:
    """A fraud is a large payment from an account that has collected many small ones."""
    torch.manual_seed(0)
    (ages, ends, amounts), module = map(torch.from_numpy, _payments()), Judge()
    optimiser = torch.optim.Adam(module.parameters(), 0.02, weight_decay=1e-3)
    for step in range(_STEPS):
        asked, values = torch.randint(_ACCOUNTS, (2, _ASKED)), 1000 * torch.rand(_ASKED, 1)
        asked[0, ::2] %= _MULES
        frauds = (asked[0] < _MULES) & (values[:, 0] > _USUAL_AMOUNT)
        optimiser.zero_grad()
        torch.autograd.backward(
            functional.cross_entropy(module(ages, ends.long(), amounts, asked, values), frauds.long())
        )
        optimiser.step()
        progress("Training on payments", step + 1, _STEPS)
    return from_module(module, classes=["honest", "fraud"], graph=stored).model


def _payments() -> tuple[Floats, Ints32, Floats]:
    """The accounts' ages, and the ends and amounts of their payments. The first accounts are the mules."""
    random, small = np.random.default_rng(0), _MULES * _COLLECTED
    ends = random.integers(_ACCOUNTS, size=(2, small + _ORDINARY), dtype=np.int32)
    ends[1, :small] = np.arange(small) % _MULES
    amounts = np.append(
        random.uniform(5, 40, small), random.uniform(50, 2 * _USUAL_AMOUNT, _ORDINARY)
    ).round()
    return random.random((_ACCOUNTS, 1), np.float32), ends, amounts.astype(np.float32)[:, None]
