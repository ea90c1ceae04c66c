"""What `train sage` and `import-model` both do with a new model."""

from typing import TYPE_CHECKING

from constgnn.cli.display import progress_bars

if TYPE_CHECKING:
    from constgnn.operations.home import Home
    from constgnn_models.steps.model import Gnn


def save_sage(
    place: "Home", name: str, model: "Gnn", graph: str, index: bool | None
) -> tuple[str, list[str]]:
    """The line that describes the model, and those to end with: its indexes, or why it may want one."""
    from constgnn.operations.advice import index_advice
    from constgnn.operations.indexing import save_model
    from constgnn.operations.listings import describe_model, model_line

    with progress_bars() as progress:
        saved, notes = save_model(place, name, model, graph, index, progress)
    advice = None if notes else index_advice(place, graph, saved, model)
    return model_line(describe_model(place.registry, "@".join(saved))), [advice] if advice else notes
