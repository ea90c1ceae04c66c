"""The torch functions that can be imported, and what each means. Any other is refused by name."""

from collections.abc import Callable, Container
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from constgnn_models.importers.calls import Meaning, refusing
from constgnn_models.importers.meanings import BENDS, SOFTMAXES, batch_norm, linear, through
from constgnn_models.model.folding import single
from constgnn_models.model.steps.activations import Elu, LeakyRelu
from constgnn_models.model.steps.gated import Gelu, Silu, TanhGelu
from constgnn_models.model.steps.joins import Concat, Largest
from constgnn_models.model.steps.layer_norm import LayerNorm
from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest

KEEP_VALUES = {"clone", "contiguous", "cpu", "detach", "float", "to", "type_as"}
KEEP_VALUES |= {"flatten", "reshape", "squeeze", "view"}
_NOT_LOCAL = "it mixes the vectors of all nodes, so no neighbourhood gives its result"
_NOT_KNOWN = (
    "replace it with a step that docs/pyg.md lists. If it only prepares the features, apply it before you "
    "load them"
)


class Use(NamedTuple):
    """One call of a function."""

    name: str
    given: dict[str, Any]
    traced: Callable[[Any], bool]
    """Whether an argument comes from the features."""
    structure: Container[Any]
    """See `structure.Structure`."""
    layer: str
    """The name of the submodule that it ran in, or else its own."""
    what: str
    """The function and its place, for an error."""

    def refusal(self, why: str) -> InvalidRequest:
        return InvalidRequest(f"cannot reproduce {self.what}: {why}")

    def constant(self, name: str, default: float | None = None) -> Doubles:
        """An argument that is one number, or the same vector at every node."""
        value = self.given.get(name)
        if self.traced(value):
            raise self.refusal("two vectors of a node can be added, joined or compared, but not multiplied")
        array = torch.as_tensor(default if value is None else value, dtype=torch.float64).detach().numpy()
        by_node = array.ndim == 2 and len(array) > 1
        if array.ndim > 2 or (by_node and (value not in self.structure or (array != array[0]).any())):
            raise self.refusal("its other operand may differ from node to node: load such values as features")
        return np.array(array[0] if array.ndim == 2 else array, ndmin=1)

    def require_rows(self, tensor: torch.Tensor, dimension: int | None) -> None:
        if dimension not in (None, 1, -1) or tensor.dim() != 2:
            raise InvalidRequest(f"cannot reproduce {self.what} across nodes: it needs dim=1")


def meaning_of(use: Use) -> Meaning | None:
    """None for a call that changes nothing."""
    if use.name in _FUNCTIONS:
        return _FUNCTIONS[use.name][0](use)
    if use.name not in BENDS:
        raise use.refusal(_NOT_LOCAL if use.name in ("mean", "sum", "std", "var") else _NOT_KNOWN)
    return BENDS[use.name]


def parameters(name: str) -> list[str]:
    return ["input", *(_FUNCTIONS[name][1].split() if name in _FUNCTIONS else ["dim", "index"])]


def reduction(use: Use, stacked_on: int) -> Meaning:
    """Of the branches that `torch.stack` has put side by side, as in jumping knowledge and LightGCN."""
    dimension = use.given.get("dim", use.given.get("other"))
    along = isinstance(dimension, int) and dimension in (stacked_on, stacked_on - 3)
    if use.name not in ("max", "amax", "min", "amin", "mean", "sum") or not along:
        raise use.refusal("after torch.stack can come only min, max, mean or sum along its dimension")
    if use.name not in ("mean", "sum"):
        return _extreme(use)
    return Meaning(
        f"the {use.name} of branches",
        lambda builder, *forms: reduce(add, forms).scaled(1 / len(forms) if use.name == "mean" else 1),
    )


def _linear(use: Use) -> Meaning:
    weight = use.given["weight"]
    if use.traced(weight) or not use.traced(use.given["input"]):
        raise use.refusal("a node's vector can be multiplied only by fixed weights, on its right")
    return linear(use.layer, weight if use.name == "linear" else weight.T, use.given.get("bias"))


def _dropout(use: Use) -> None:
    if use.given["p"] and use.given.get("training", use.given.get("train")):
        raise InvalidRequest(f"{use.what} stays on in eval() mode: give it training=self.training")


def _batch_norm(use: Use) -> Meaning:
    if use.given["training"]:
        raise use.refusal("it uses the statistics of the whole graph. Train it with track_running_stats=True")
    names = (name for name in parameters(use.name)[1:5] if use.given.get(name) is not None)
    return batch_norm(use.layer, {name: use.given[name] for name in names}, use.given["eps"])


def _layer_norm(use: Use) -> Meaning:
    if tuple(use.given["normalized_shape"]) != use.given["input"].shape[1:] or use.given["input"].dim() != 2:
        raise use.refusal(_NOT_LOCAL)
    step, ending = (
        LayerNorm(single(use.constant("eps", 1e-5))),
        (use.constant("weight", 1), use.constant("bias", 0)),
    )
    return Meaning(
        f"{use.layer} (layer normalisation)", lambda builder, x: builder.through(step, x).scaled(*ending)
    )


def _normalize(use: Use) -> Meaning:
    use.require_rows(use.given["input"], use.given.get("dim"))
    if (use.given["p"], use.given["eps"]) != (2, 1e-12):
        raise InvalidRequest(f"cannot reproduce {use.what} with another p or eps than the default")
    return BENDS["normalize"]


def _softmax(use: Use) -> Meaning:
    use.require_rows(use.given["input"], use.given.get("dim"))
    return Meaning(
        use.name, refusing(f"cannot reproduce {use.what}: a softmax can only end a classifier"), use.name
    )


def _leaky(use: Use) -> Meaning:
    kind, name, default = {
        "leaky_relu": (LeakyRelu, "negative_slope", 0.01),
        "prelu": (LeakyRelu, "weight", None),
        "elu": (Elu, "alpha", 1.0),
    }[use.name]
    return through(use.name, kind(single(use.constant(name, default))))


def _gated(use: Use) -> Meaning:
    kind = Silu if use.name == "silu" else TanhGelu if use.given.get("approximate") == "tanh" else Gelu
    return through(use.name, kind())


def _add(use: Use) -> Meaning:
    alpha = use.given.get("alpha", 1)
    first, second = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[use.name]
    if use.traced(use.given["input"]) and use.traced(use.given["other"]):
        return Meaning("a skip connection", lambda builder, x, y: x.scaled(first) + y.scaled(second))
    if use.traced(use.given["input"]):
        return _affine(use, np.array([first]), second * use.constant("other"))
    return _affine(use, np.array([second]), first * use.constant("input"))


def _multiply(use: Use) -> Meaning:
    if use.name == "div" and (use.given.get("rounding_mode") or use.traced(use.given["other"])):
        raise use.refusal("a vector can be divided only by a constant. For unit length, use F.normalize")
    factor = use.constant("other" if use.traced(use.given["input"]) else "input", -1)
    with np.errstate(divide="ignore"):
        return _affine(use, 1 / factor if use.name == "div" else factor, np.zeros(1))


def _affine(use: Use, scale: Doubles, shift: Doubles) -> Meaning:
    tensor = next(filter(use.traced, use.given.values()))
    if not {len(scale), len(shift)} <= {1, tensor[0].numel()}:
        raise use.refusal("its other operand differs from node to node: load such values as features")
    return Meaning(f"{use.name} by a constant", lambda builder, form: form.scaled(scale, shift))


def _join(use: Use) -> Meaning:
    tensors, dimension = (
        use.given.get("tensors") or use.given["input"],
        use.given.get("dim", use.given.get("axis", 0)),
    )
    if not all(map(use.traced, tensors)):
        raise use.refusal("one of its parts does not come from the features: load it as more features")
    if use.name == "stack":
        return Meaning(
            "stack", refusing(f"cannot reproduce {use.what} as an output"), stacked_on=dimension % 3
        )
    use.require_rows(tensors[0], dimension)
    return through("concatenation", Concat())


def _maximum(use: Use) -> Meaning:
    if not (use.traced(use.given["input"]) and use.traced(use.given.get("other"))):
        raise use.refusal("a maximum or a minimum can be taken only between branches")
    return _extreme(use)


def _extreme(use: Use) -> Meaning:
    if "max" in use.name:
        return through("the maximum of branches", Largest())
    return Meaning(
        "the minimum of branches",
        lambda builder, *forms: builder.through(Largest(), *(form.scaled(-1) for form in forms)).scaled(-1),
    )


def _columns(use: Use) -> Meaning:
    tensor, index = use.given["input"], use.given["index"]
    whole = (
        isinstance(index, tuple)
        and len(index) == 2
        and (index[0] is ... or repr(index[0]) == repr(slice(None)))
    )
    if not whole or tensor.dim() != 2 or use.traced(index[1]):
        raise use.refusal("only columns can be picked, as in x[:, :8]. Return a row for every node")
    chosen = torch.arange(tensor.shape[1])[index[1]].flatten().numpy()
    return Meaning(
        "some columns", lambda builder, x: x.times(sparse.eye_array(x.width, format="csr")[chosen])
    )


def _embedding(use: Use) -> Meaning:
    raise use.refusal("an nn.Embedding must be given the numbers of all nodes of one type, as they are")


_FUNCTIONS: dict[str, tuple[Callable[[Use], Meaning | None], str]] = {
    "linear": (_linear, "weight bias"),
    **dict.fromkeys(["matmul", "mm"], (_linear, "weight")),
    "dropout": (_dropout, "p training"),
    "batch_norm": (_batch_norm, "running_mean running_var weight bias training momentum eps"),
    "layer_norm": (_layer_norm, "normalized_shape weight bias eps"),
    "normalize": (_normalize, "p dim eps"),
    **dict.fromkeys(SOFTMAXES, (_softmax, "dim")),
    "leaky_relu": (_leaky, "negative_slope"),
    "prelu": (_leaky, "weight"),
    "elu": (_leaky, "alpha"),
    **dict.fromkeys(["gelu", "silu"], (_gated, "")),
    **dict.fromkeys(["add", "sub", "rsub"], (_add, "other")),
    **dict.fromkeys(["mul", "div", "neg"], (_multiply, "other")),
    **dict.fromkeys(["cat", "concat", "concatenate", "stack"], (_join, "dim")),
    **dict.fromkeys(["max", "maximum", "min", "minimum"], (_maximum, "other")),
    "embedding": (_embedding, "weight"),
    "getitem": (_columns, "index"),
}
"""Each with the names of its arguments after the first."""
