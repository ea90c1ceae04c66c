"""Watch one run of a module, and note for each tensor the steps that led to it from the features."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from constgnn_models.importers.pyg_layers import convolution_steps, is_convolution
from constgnn_models.importers.steps import L2, SOFTMAXES, BatchNorm, Dense, Step
from constgnn_storage.errors import InvalidRequest

Chain = tuple[tuple[Step, torch.Tensor], ...]
"""Each step, with what the module had computed after it."""

_KEEP_VALUES = {
    "clone",
    "contiguous",
    "cpu",
    "detach",
    "float",
    "to",
    "flatten",
    "reshape",
    "squeeze",
    "view",
}
_ACTIVATIONS = ["relu", "sigmoid", "tanh"]
"""Torch functions that take no options, each of which is the step of its name."""
_PARAMETERS = {
    "linear": ("input", "weight", "bias"),
    "batch_norm": ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
    "dropout": ("input", "p", "training"),
    "normalize": ("input", "p", "dim", "eps"),
    "softmax": ("input", "dim"),
    "log_softmax": ("input", "dim"),
}


class Tracer(TorchFunctionMode):
    """It hooks `module` for good, so give it a copy.

    What cannot be reproduced only taints its result, since the output may not depend on it.
    """

    def __init__(self, module: torch.nn.Module, features: torch.Tensor, edges: torch.Tensor) -> None:
        super().__init__()
        self._edges = edges
        self._running: list[tuple[str, torch.nn.Module]] = []
        # The tensor is kept so that its id is not used again.
        self._seen: dict[int, tuple[torch.Tensor, Chain | InvalidRequest]] = {id(features): (features, ())}
        for name, part in module.named_modules():
            part.register_forward_pre_hook(partial(self._enter, name.removesuffix(".module")))
            part.register_forward_hook(self._leave, with_kwargs=True)

    def chain(self, output: torch.Tensor) -> Chain:
        if id(output) not in self._seen:
            raise InvalidRequest(
                "the module's output does not come from the node features by torch functions"
            )
        chain = self._seen[id(output)][1]
        if isinstance(chain, InvalidRequest):
            raise chain
        return chain

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not any(is_convolution(module) for _, module in self._running):
            name = getattr(func, "__name__", str(func)).strip("_")
            given = dict(zip(_PARAMETERS.get(name, ()), args, strict=False)) | (kwargs or {})
            changed = args[0] if name == "setitem" else result
            self._note(name, (args, kwargs), changed, lambda: self._function_steps(name, given))
        return result

    def _enter(self, name: str, module: torch.nn.Module, args: Any) -> None:
        self._running.append((name, module))

    def _leave(self, module: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if is_convolution(module):
            name = self._running[-1][0] or "the layer"
            others = [tensor for tensor in _tensors((args, kwargs)) if id(tensor) not in self._seen]
            self._note(
                name, (args, kwargs), output, lambda: convolution_steps(name, module, others, self._edges)
            )
        self._running.pop()

    def _note(self, name: str, inputs: Any, result: Any, steps: Callable[[], list[Step]]) -> None:
        known = [tensor for tensor in _tensors(inputs) if id(tensor) in self._seen]
        if not known or not (outputs := list(_tensors(result))):
            return
        chain: Chain | InvalidRequest
        try:
            first, *others = map(self.chain, known)
            if any(other is not first for other in others):
                raise InvalidRequest(
                    f"cannot reproduce a skip connection or jumping knowledge: `{name}`{self._place()} joins "
                    "vectors from different steps"
                )
            chain = first + tuple((step, outputs[0].clone()) for step in steps())
        except InvalidRequest as refusal:
            chain = refusal
        self._seen.update((id(output), (output, chain)) for output in outputs)

    def _function_steps(self, name: str, given: dict[str, Any]) -> list[Step]:
        layer = (self._running[-1][0] if self._running else "") or name
        what = f"`{name}`{self._place()}"
        if name in _KEEP_VALUES:
            return []
        if name in _ACTIVATIONS:
            return [name]
        if name == "linear":
            return [Dense.of(layer, given["weight"], given.get("bias"))]
        if name == "dropout":
            if given["p"] and given.get("training", given.get("train")):
                raise InvalidRequest(f"{what} stays on in eval() mode: give it training=self.training")
            return []
        if name == "batch_norm":
            if given["training"]:
                raise InvalidRequest(f"cannot reproduce {what}: it uses the statistics of the whole graph")
            parts = {part: given[part] for part in _PARAMETERS[name][1:5] if given.get(part) is not None}
            return [BatchNorm.of(layer, parts, given["eps"])]
        if name in (*SOFTMAXES, "normalize"):
            if given.get("dim") not in (None, 1, -1) or given["input"].dim() != 2:
                raise InvalidRequest(f"cannot reproduce {what} across nodes: it needs dim=1")
            if name == "normalize" and (given["p"], given["eps"]) != (2, 1e-12):
                raise InvalidRequest(f"cannot reproduce {what} with another p or eps than the default")
            return [L2 if name == "normalize" else name]
        raise InvalidRequest(
            f"cannot reproduce {what}: besides its convolutions a model may have relu, sigmoid, tanh, "
            "dropout, BatchNorm, F.normalize, a linear head and a last softmax"
        )

    def _place(self) -> str:
        if not self._running:
            return ""
        name, module = self._running[-1]
        return f" in {name} ({type(module).__name__})" if name else f" in {type(module).__name__}"


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
