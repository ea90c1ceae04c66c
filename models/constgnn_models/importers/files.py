"""Read a `state_dict` from a file, without running any code that the file may hold."""

import pickle
from collections.abc import Mapping
from pathlib import Path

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
    if others := [repr(key) for key, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise InvalidRequest(
            f"{path} is a checkpoint, not a state_dict ({', '.join(others[:5])} are not tensors): "
            "save the model's state_dict alone"
        )
    return state
