"""Reading the models of formats 1 and 2, which docs/reference/model-format.md describes. Nothing writes
them.
"""

from typing import Any

from constgnn_models.model.codec import Tensors, decode_model, read_linear, read_step
from constgnn_models.model.model import NO_NEEDS, Model
from constgnn_models.model.stack import Chain, Stack, Stage
from constgnn_models.model.steps.aggregation import Aggregation
from constgnn_storage.formats import not_known


def decode_old_model(what: str, header: dict[str, Any], tensors: Tensors) -> Model:
    """As `decode_model`."""
    if "wires" in header:
        for part in filter(None, (header, header.get("decoder"))):
            part["steps"] = part.pop("wires")
        header |= {"outputs": (), "multilabel": False, "returns": "", "needs": NO_NEEDS._asdict()} | header
        return decode_model(what, header, tensors)
    if "stages" in header:
        stages = [_stage(what, tensors, i, names) for i, names in enumerate(header.pop("stages"))]
    else:
        aggregator, stages = header.pop("aggregator"), []
        for i, bends in enumerate(zip(header.pop("activations"), header.pop("normalize"), strict=True)):
            root, neighbor, bias = (tensors.pop(f"{i}.{name}") for name in ("root", "neighbor", "bias"))
            projection = read_linear(tensors, f"{i}.projection")
            stages.append(Stage.of(aggregator, root, neighbor, bias, *bends, projection))
    return Stack(tuple(stages)).model(
        head=read_linear(tensors, "head"),
        classes=tuple(header.pop("classes")),
        multilabel=header.pop("multilabel", False),
    )


def _stage(what: str, tensors: Tensors, i: int, names: list[str]) -> Stage:
    steps = [read_step(what, tensors, f"{i}.{place}", name) for place, name in enumerate(names)]
    for at, middle in enumerate(steps[:-1]):
        if isinstance(middle, Aggregation) and names[at + 1] == "linear":
            message = Chain(steps[0], tuple(steps[1:at])) if at else None
            update = Chain(steps[at + 1], tuple(steps[at + 2 :]))
            return Stage(middle, update, message, tensors.pop(f"{i}.shift", None))
    raise not_known(what, names)
