"""Sort the keys of a `state_dict` into layers. A key whose meaning is not known is refused."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from constgnn_models.importers.checkpoints import state_dicts
from constgnn_models.importers.convolutions import DGL_SAGE, PYG_GCN, PYG_SAGE, Kind
from constgnn_storage.errors import InvalidRequest

Layers = dict[str, dict[str, torch.Tensor]]
"""The tensors of each layer, by the layer's name and then by their keys within it."""

_REFUSALS = (
    (r"(^|\.)jk\.", "jumping knowledge"),
    (r"aggr_module\.|(^|\.)lstm\.", "a learned aggregator, such as lstm"),
    (r"(^|\.)(att(_src|_dst)?|attn_[lr])$", "attention"),
    (r"(^|\.)(act|prelu)[^.]*\.", "an activation with parameters"),
    (r"norm|(^|\.)(bn|ln)", "a normalisation layer other than BatchNorm with running statistics"),
    (r"emb", "an embedding table"),
    (r"skip|(^|\.)res", "a skip connection"),
)


class Found(NamedTuple):
    kind: Kind
    convolutions: Layers
    norms: Layers
    heads: Layers
    """At most one."""


def weights_in(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """A checkpoint holds the `state_dict` under a name of its own, beside an epoch or an optimiser."""
    found = state_dicts(saved)
    return next(iter(found.values())) if len(found) == 1 else saved


def sort_keys(state: Mapping[str, torch.Tensor]) -> Found:
    left = {str(key): tensor for key, tensor in state.items()}
    kind, names = _convolutions(left)
    convolutions = {name: _take(left, name, kind.keys) for name in names}
    norms = {}
    for name in set(_holders(left, "running_mean")) & set(_holders(left, "running_var")):
        _take(left, name, ["num_batches_tracked"])
        # PyG's BatchNorm wraps torch's as `module`.
        norms[name.removesuffix(".module")] = _take(
            left, name, ["running_mean", "running_var", "weight", "bias"]
        )
    if not names and (old := [name for name in _holders(left, "weight") if "conv" in name.lower()]):
        raise InvalidRequest(
            f"{', '.join(_key(name, 'weight') for name in old[:4])} may be in the layout of PyG 1.x or of "
            "DGL's GraphConv, which keys do not tell apart. For PyG's GCNConv, save each NAME.weight "
            "transposed, as NAME.lin.weight"
        )
    heads = {}
    linears = [name for name in _holders(left, "weight") if _may_be_head(left, name, names)]
    if len(linears) == 1 and names:
        heads[linears[0]] = _take(left, linears[0], ["weight", "bias"])
    if left:
        other = "layers other than SAGEConv, GCNConv, BatchNorm and one linear head"
        what = next(
            (what for pattern, what in _REFUSALS if any(re.search(pattern, key) for key in left)), other
        )
        more = f" and {len(left) - 4} more" if len(left) > 4 else ""
        raise InvalidRequest(
            f"cannot reproduce {what} from a state_dict: the weights have {', '.join(list(left)[:4])}{more}. "
            "Import the live module, with `constgnn import-module`"
        )
    if not names:
        raise InvalidRequest("the weights hold no SAGEConv or GCNConv")
    return Found(kind, convolutions, norms, heads)


def _convolutions(state: Mapping[str, torch.Tensor]) -> tuple[Kind, list[str]]:
    for kind in (PYG_SAGE, DGL_SAGE):
        if names := _holders(state, kind.neighbor):
            return kind, names
    # A head is often called `lin` too. It has a bias of its own, or lies beside the convolutions.
    names = [name for name in _holders(state, PYG_GCN.neighbor) if _key(name, "lin.bias") not in state]
    return PYG_GCN, [name for name in names if not any(_inside(other, name) for other in names)]


def _may_be_head(state: Mapping[str, torch.Tensor], name: str, convolutions: list[str]) -> bool:
    """An embedding table, and the matrix of a skip connection, differ from a head only by their names."""
    weight = state[_key(name, "weight")]
    return (
        (torch.nn.parameter.is_lazy(weight) or weight.dim() == 2)
        and not any(_inside(name, convolution) for convolution in convolutions)
        and not re.search(r"skip|(^|\.)res", name)
        and ("emb" not in name or _key(name, "bias") in state)
    )


def _holders(state: Mapping[str, torch.Tensor], part: str) -> list[str]:
    return [key.removesuffix(part)[:-1] for key in state if f".{key}".endswith(f".{part}")]


def _take(state: dict[str, torch.Tensor], name: str, parts: Iterable[str]) -> dict[str, torch.Tensor]:
    return {part: state.pop(_key(name, part)) for part in parts if _key(name, part) in state}


def _inside(name: str, outer: str) -> bool:
    return name != outer and name.startswith(_key(outer, ""))


def _key(name: str, part: str) -> str:
    return f"{name}.{part}" if name else part
