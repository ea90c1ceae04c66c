"""Import PyTorch Geometric weights. Only keys whose meaning is known pass; the rest are refused by name."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from constgnn_models.sage import Layer, Sage
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest

_CONV_KEY = re.compile(r"(?:(.*)\.)?(lin_l\.weight|lin_l\.bias|lin_r\.weight)")
_REFUSALS = (
    (r"running_mean$|running_var$|num_batches_tracked$", "batch normalisation"),
    (r"(^|\.)norms?[._\d]", "a normalisation layer"),
    (r"aggr_module\.", "a learned aggregator"),
    (r"(^|\.)jk\.", "jumping knowledge"),
    (r"(^|\.)att(_src|_dst)?$", "attention"),
    (r"(^|\.)act\.", "an activation with parameters"),
    (r".\.lin\.", "a convolution with a `lin` matrix (SAGEConv with project=True, or GCNConv)"),
    (r"^lin\.", "a linear head or jumping knowledge"),
)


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


def from_pyg(
    state: Mapping[str, torch.Tensor], aggregator: str, activation: str, final_activation: str = "none"
) -> tuple[Sage, list[str]]:
    """The model, and the names of its convolutions in the order in which they are applied."""
    convs: dict[str, dict[str, Floats]] = {}
    unknown = []
    for key, tensor in state.items():
        if match := _CONV_KEY.fullmatch(str(key)):
            convs.setdefault(match[1] or "", {})[match[2]] = _array(key, tensor)
        else:
            unknown.append(str(key))
    if unknown:
        raise InvalidRequest(_refusal(unknown))
    names = _ordered(list(convs))
    activations = [activation] * (len(names) - 1) + [final_activation]
    layers = (_layer(name, convs[name], kind) for name, kind in zip(names, activations, strict=True))
    return Sage(tuple(layers), aggregator), names


def _array(key: str, tensor: torch.Tensor) -> Floats:
    if torch.nn.parameter.is_lazy(tensor) or not tensor.is_floating_point() or tensor.is_meta:
        raise InvalidRequest(f"{key} holds no floating-point weights: run the model once before saving it")
    return tensor.detach().to("cpu", torch.float32).to_dense().numpy().copy()


def _refusal(keys: list[str]) -> str:
    found = [what for pattern, what in _REFUSALS if any(re.search(pattern, key) for key in keys)]
    what = found[0] if found else "layers other than SAGEConv"
    more = f" and {len(keys) - 4} more" if len(keys) > 4 else ""
    return f"cannot reproduce {what}: the weights have {', '.join(keys[:4])}{more}"


def _ordered(names: list[str]) -> list[str]:
    """A file's key order says nothing (safetensors sorts it), so the names must differ in one number."""
    if not names:
        raise InvalidRequest("the weights hold no SAGEConv (no key ends in lin_l.weight)")
    if len({re.sub(r"\d+", "#", name) for name in names}) > 1:
        raise InvalidRequest(
            f"cannot tell the order of the layers {', '.join(sorted(names))}: they must be one stack, "
            "numbered like conv1, conv2 or convs.0, convs.1"
        )
    numbers = {name: [int(digits) for digits in re.findall(r"\d+", name)] for name in names}
    if sum(len(set(column)) > 1 for column in zip(*numbers.values(), strict=True)) > 1:
        raise InvalidRequest(f"the layers {', '.join(sorted(names))} are not one numbered stack")
    return sorted(names, key=numbers.__getitem__)


def _layer(name: str, parts: dict[str, Floats], activation: str) -> Layer:
    if "lin_l.weight" not in parts:
        raise InvalidRequest(f"layer {name!r} has no lin_l.weight")
    neighbor = parts["lin_l.weight"]
    root = parts.get("lin_r.weight", np.zeros_like(neighbor))
    return Layer(
        root, neighbor, parts.get("lin_l.bias", np.zeros(neighbor.shape[:1], np.float32)), activation
    )
