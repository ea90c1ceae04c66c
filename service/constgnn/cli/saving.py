"""What `train sage` and `import-model` both do with a new model."""

from typing import TYPE_CHECKING, Any

from constgnn.cli.display import progress_bars

if TYPE_CHECKING:
    from constgnn.operations.home import Home
    from constgnn_models.model.model import Model


def save_sage(
    place: "Home", name: str, model: "Model", graph: str, index: bool | None, **checks: Any
) -> tuple[str, list[str]]:
    """The line that describes the model, and notes to end with. `checks` go to `save_model`."""
    from constgnn.operations.advice import index_advice
    from constgnn.operations.listings import describe_model, model_line
    from constgnn.operations.saving import graph_if_any, save_model
    from constgnn_models.model.fitting import fitted

    with progress_bars() as progress:
        saved, notes = save_model(place, name, model, graph, index, progress, **checks)
    stored = graph_if_any(place, graph)
    advice = index_advice(place, graph, saved, fitted(model, stored.info) if stored else model)
    return model_line(describe_model(place.registry, "@".join(saved))), [*notes, advice] if advice else notes
