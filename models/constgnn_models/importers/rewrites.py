"""Torch functions that are made of those in `functions.py`. The tracer runs these in their place."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from constgnn_models.importers.symbols import Unfit


def soft_plus(x: Tensor) -> Any:
    """Softplus with beta 1, under a name of its own."""
    return (
        torch.overrides.handle_torch_function(soft_plus, (x,), x)
        if torch.overrides.has_torch_function((x,))
        else functional.softplus(x)
    )


def _matmul(first: Tensor, second: Tensor) -> Tensor:
    if second.dim() == 1:
        return (first * second).sum(-1)
    return (first.unsqueeze(-1) * second.unsqueeze(-3 if first.dim() > 1 else -2)).sum(-2)


def _einsum(equation: str, *operands: Any) -> Any:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if not arrow or "." in given:
        raise Unfit("no step takes an equation without `->`, or with `...`")
    letters, product = [*wanted, *sorted({*given} - {*wanted, ","})], None
    for own, tensor in zip(
        given.split(","), operands[0] if isinstance(operands[0], list | tuple) else operands, strict=True
    ):
        tensor = tensor.permute([own.index(letter) for letter in letters if letter in own])
        tensor = tensor[tuple(slice(None) if letter in own else None for letter in letters)]
        product = tensor if product is None else product * tensor
    assert product is not None
    return product.flatten(len(wanted)).sum(-1) if letters[len(wanted) :] else product


def _divide(first: Any, second: Any, rounding_mode: str | None = None) -> Any:
    quotient = first * second**-1.0
    return getattr(quotient, rounding_mode)() if rounding_mode else quotient


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else torch.maximum(x, torch.as_tensor(min))
    return x if max is None else torch.minimum(x, torch.as_tensor(max))


def _above(first: Any, second: Any) -> Any:
    """As 0 and 1. `gt` takes a constant on its right."""
    return ((first - second > 0) if isinstance(second, Tensor) else (first > second)).float()


def _equal(x: Tensor, other: Any) -> Any:
    if not isinstance(other, Tensor) and math.isinf(other):
        return _above(x * math.copysign(1, other), other * other)
    return 1 - _above(x, other) - _above(-x, -other)


def _norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, ord: Any = None, **_: Any) -> Any:
    if (p := ord or p) not in (1, 2, "fro", None):
        raise Unfit("no step takes a norm other than the first and the second")
    return x.abs().sum(dim, keepdim) if p == 1 else (x * x).sum(dim, keepdim) ** 0.5


def _variance(
    x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Any:
    centred = x - (mean := x.mean(dim, keepdim=True))
    return (centred * centred).sum(dim, keepdim) / (
        x.numel() / mean.numel() - (unbiased if correction is None else correction)
    )


def _gru(x: Tensor, state: Tensor, from_x: Tensor, from_state: Tensor, *biases: Tensor | None) -> Tensor:
    new, old = (
        functional.linear(*each).chunk(3, -1)
        for each in zip((x, state), (from_x, from_state), biases, strict=True)
    )
    reset, keep = ((new[gate] + old[gate]).sigmoid() for gate in (0, 1))
    return (1 - keep) * (new[2] + reset * old[2]).tanh() + keep * state


REWRITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["matmul", "mm", "bmm", "mv"], _matmul),
    **dict.fromkeys(["div", "true_divide", "truediv"], _divide),
    **dict.fromkeys(["rdiv", "rtruediv"], lambda x, other: _divide(other, x)),
    **dict.fromkeys(["clamp", "clip", "clamp_min"], _clamp),
    **dict.fromkeys(["norm", "linalg_norm", "linalg_vector_norm"], _norm),
    **dict.fromkeys(["invert", "logical_not"], lambda x: 1 - x.float()),
    **dict.fromkeys(["and", "logical_and"], lambda x, y: x.float() * y.float()),
    **dict.fromkeys(["or", "logical_or"], lambda x, y: torch.maximum(x.float(), y.float())),
    "einsum": _einsum,
    "gru_cell": _gru,
    "addmm": lambda x, first, second, beta=1, alpha=1: beta * x + alpha * (first @ second),
    "neg": lambda x: x * -1,
    "square": lambda x: x**2,
    "sqrt": lambda x: x**0.5,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": lambda x: x**-1.0,
    "rpow": lambda x, base: (x * math.log(base)).exp(),
    "log1p": lambda x: (x + 1).log(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "expm1": lambda x: x.exp() - 1,
    "cos": lambda x: (x + math.pi / 2).sin(),
    "ceil": lambda x: -(-x).floor(),
    "sign": lambda x: _above(x, 0) - _above(-x, 0),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0, inplace=False: _clamp(x, min_val, max_val),
    "relu6": lambda x, inplace=False: _clamp(x, 0.0, 6.0),
    "selu": lambda x, inplace=False: 1.0507009873554805 * functional.elu(x, 1.6732632423543772),
    "celu": lambda x, alpha=1.0, inplace=False: alpha * functional.elu(x / alpha),
    "softplus": lambda x, beta=1.0, threshold=20.0: soft_plus(x * beta) / beta,
    "log_sigmoid": lambda x: -soft_plus(-x),
    "mish": lambda x, inplace=False: x * soft_plus(x).tanh(),
    "var": _variance,
    "std": lambda *given, **options: _variance(*given, **options) ** 0.5,
    "cosine_similarity": lambda x1, x2, dim=1, eps=1e-8: (
        functional.normalize(x1, dim=dim) * functional.normalize(x2, dim=dim)
    ).sum(dim),
    "lt": lambda x, other: _above(-x, -other),
    "le": lambda x, other: 1 - _above(x, other),
    "ge": lambda x, other: 1 - _above(-x, -other),
    "eq": _equal,
    "ne": lambda x, other: 1 - _equal(x, other),
    "bool": lambda x: 1 - _equal(x, 0),
    "isinf": lambda x: _above(x.abs(), math.inf),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
}
