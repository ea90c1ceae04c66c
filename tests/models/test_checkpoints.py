"""A checkpoint gives up its weights, whatever lies beside them, and none of its code is run."""

import argparse
import collections
import datetime
import enum
import functools
from pathlib import Path

import numpy as np
import pytest
import torch

from constgnn_models.importers import read_module, read_state_dict


class Settings(dict):
    pass


class Scores(list):
    pass


class Mode(enum.Enum):
    FAST = 1


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_the_weights_are_found_among_anything_else(tmp_path, options):
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    module(torch.randn(4, 3)).sum().backward()
    (optimiser := torch.optim.Adam(module.parameters())).step()
    beside = {
        "numpy": [np.float64(0.8), np.arange(4.0), np.dtype("f2"), np.array([{}]), np.random.default_rng(0)],
        "hyper_parameters": Settings(args=argparse.Namespace(rate=0.1), folder=tmp_path, mode=Mode.FAST),
        "history": collections.defaultdict(list, {Mode.FAST: Scores([1, 2]), "last": collections.deque([1])}),
        "others": (datetime.date(2020, 1, 1), {1, 2}, functools.partial(max, 1), b"\xff"),
        "best": {"loss": torch.tensor(0.1)},
        "optimizer_states": [optimiser.state_dict()],
        "optimiser": optimiser.state_dict(),
        "trap": Touch(tmp_path / "touched"),
    }
    torch.save(beside | {"state": {"model": module.state_dict()}}, tmp_path / "last.ckpt", **options)
    torch.testing.assert_close(read_state_dict(tmp_path / "last.ckpt"), module.state_dict(), rtol=0, atol=0)
    assert not (tmp_path / "touched").exists()


def test_a_wrappers_name_before_every_key_is_dropped(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    wrapper = torch.nn.ModuleDict({"model": torch.nn.Linear(3, 2)})
    torch.save({"state_dict": wrapper.state_dict()}, path := tmp_path / "last.ckpt")
    module = read_module("torch.nn:Linear", {"in_features": 3, "out_features": 2}, path)
    assert torch.equal(module.weight, wrapper.model.weight)


def test_a_checkpoint_may_be_a_tuple(tmp_path):
    torch.save((state := torch.nn.Linear(3, 2).state_dict(), np.float64(0.8)), tmp_path / "last.pt")
    torch.testing.assert_close(read_state_dict(tmp_path / "last.pt"), state, rtol=0, atol=0)
