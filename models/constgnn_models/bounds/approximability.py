"""Table 1 of Sato, Yamada and Kashima: which models have a bound. Only what is proved passes."""

from constgnn_models.steps.sage import Sage

AVERAGING = ("mean", "gcn")
_NO_ALGORITHM = "no algorithm approximates {} in constant time (Sato et al., Theorem {})"
_AGGREGATORS = {
    "pool": _NO_ALGORITHM.format("max pooling", 8),
    "symmetric": _NO_ALGORITHM.format("GCN's symmetric normalisation", 9),
}


def obstacle(model: Sage) -> str | None:
    """Why the model's embeddings have no query budget. None if they have one."""
    if model.aggregator not in AVERAGING:
        return _AGGREGATORS[model.aggregator]
    normalised = [layer.activation for layer in model.layers if layer.normalize != "none"]
    if "relu" in normalised:
        return _NO_ALGORITHM.format("ReLU with L2 normalisation", 6)
    if normalised:
        return (
            "no constant-time bound is known for L2 normalisation, which magnifies any error near zero "
            "(Sato et al., Theorem 6, rules one out for ReLU)"
        )
    return None


def gradient_obstacle(model: Sage) -> str | None:
    """The same for the model's gradients."""
    if any(layer.activation == "relu" for layer in model.layers):
        return obstacle(model) or _NO_ALGORITHM.format("the gradients of ReLU", 7)
    return obstacle(model)


def ends_in_unit(model: Sage) -> bool:
    """Whether normalising the last layer is the only obstacle, so that an answer may still be certified."""
    *inner, last = (layer.normalize != "none" for layer in model.layers)
    return model.aggregator in AVERAGING and last and not any(inner)
