"""Weights from a file, whose own code is never run, and the class that the user names for them."""

import os
import pickle
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

import safetensors.torch
import torch

from constgnn_storage.errors import InvalidRequest


def read_state_dict(path: Path) -> Mapping[str, torch.Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InvalidRequest(
            f"{path} holds more than tensors, and is not unpickled: save it with "
            "torch.save(model.state_dict(), path)"
        ) from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # the two loaders report a damaged file with many unrelated types
        raise InvalidRequest(f"{path} is cut short, or is not a .pt or .safetensors file") from error
    if not isinstance(state, Mapping):
        raise InvalidRequest(f"{path} holds a {type(state).__name__}, not a state_dict")
    nested = [
        part
        for part in state.values()
        if isinstance(part, Mapping) and part and all(map(torch.is_tensor, part.values()))
    ]
    if len(nested) == 1:  # a checkpoint, with an epoch or an optimiser beside the weights
        return nested[0]
    if others := [repr(key) for key, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise InvalidRequest(
            f"{path} is a checkpoint, not a state_dict ({', '.join(others[:5])} are not tensors): "
            "save the model's state_dict alone"
        )
    return state


def read_module(target: str, arguments: Mapping[str, Any], weights: Path | None) -> torch.nn.Module:
    """`target` is FILE.py:NAME or MODULE:NAME. Importing it runs the user's code, as `python` would."""
    source, _, name = target.rpartition(":")
    if not (source and name):
        raise InvalidRequest(f"name the class as FILE.py:NAME or MODULE:NAME, not {target!r}")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InvalidRequest(f"there is no file {source}")
    state = read_state_dict(weights) if weights else None
    sys.path.insert(0, os.fspath(Path(source).parent.absolute() if is_file else Path.cwd()))
    try:
        code = run_path(source) if is_file else vars(import_module(source))
    except (Exception, SystemExit) as error:  # the user's code can raise anything
        raise InvalidRequest(f"cannot import {source}: {error!r}") from error
    if name not in code:
        raise InvalidRequest(f"{source} defines no {name!r}")
    try:
        module = code[name](**arguments)
    except Exception as error:
        raise InvalidRequest(f"cannot call {name} with these --arguments: {error!r}") from error
    if not isinstance(module, torch.nn.Module):
        raise InvalidRequest(f"{name} gives a {type(module).__name__}, not a torch module")
    try:
        if state is not None:
            module.load_state_dict(state)
    except RuntimeError as error:
        raise InvalidRequest(
            f"{weights} does not fit {name}: {' '.join(str(error).split())[:600]}"
        ) from error
    return module
