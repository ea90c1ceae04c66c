"""Weights from a file, whose own code is never run, and the class that the user names for them."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

import safetensors.torch
import torch

from constgnn_models.importers import checkpoints
from constgnn_storage.errors import InvalidRequest


def read_state_dict(path: Path) -> Mapping[str, torch.Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        state = checkpoints.load(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # the two loaders report a damaged file with many unrelated types
        raise InvalidRequest(f"{path} is cut short, or is not a .pt or .safetensors file") from error
    if not isinstance(state, Mapping | list | tuple):
        raise InvalidRequest(f"{path} holds a {type(state).__name__}, not a state_dict")
    if len(found := checkpoints.state_dicts(state)) == 1:
        return next(iter(found.values()))
    if found:
        raise InvalidRequest(
            f"{path} is a checkpoint with several state_dicts, at {' and '.join(list(found)[:5])}: save the "
            "one that you mean alone"
        )
    raise InvalidRequest(
        f"{path} is a checkpoint that holds no state_dict. A whole module is not unpickled, since that would "
        "run its code: save it with torch.save(model.state_dict(), path)"
    )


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
            module.load_state_dict(_unwrapped(state, module))
    except RuntimeError as error:
        raise InvalidRequest(
            f"{weights} does not fit {name}: {' '.join(str(error).split())[:600]}"
        ) from error
    return module


def _unwrapped(state: Mapping[str, torch.Tensor], module: torch.nn.Module) -> Mapping[str, torch.Tensor]:
    """Lightning, DataParallel and torch.compile put a name of their own before every key."""
    own, first = module.state_dict().keys(), str(next(iter(state)))
    for prefix in (first[: at + 1] for at, letter in enumerate(first) if letter == "."):
        if state.keys() == {prefix + key for key in own}:
            return {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    return state
