"""A model as it runs on one kind of graph: with the weights that it reads wherever there are any."""

from dataclasses import replace
from itertools import count

import numpy as np

from constgnn_models.refusals import needs_fitting
from constgnn_models.steps.added_loop import AddedLoop
from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.joins import Add
from constgnn_models.steps.linear import Scale
from constgnn_models.steps.sources import One, stored
from constgnn_models.steps.total import Sum
from constgnn_models.steps.wired import AnyStep, Embedder, Wire
from constgnn_models.wiring.degrees import ByDegree, Degree
from constgnn_models.wiring.stages import as_wired
from constgnn_storage.graph.oracles import GraphInfo


def fitted(model: Embedder, info: GraphInfo) -> Embedder:
    """The rows of an index follow from these wires, so they are part of its format."""
    if not needs_fitting(model, info):
        return model
    wired, wires, moved, places = as_wired(model), list[Wire](), [0], count()

    def wire(step: AnyStep, *inputs: int) -> int:
        wires.append(Wire(step, inputs))
        return len(wires)

    for step, given in wired.wires:
        inputs = [moved[value] for value in given]
        if isinstance(step, Aggregation) and next(places) in model.needs.weighs and info.weighted:
            step = step.over(step.edges._replace(weighted=True))
        if isinstance(step, AddedLoop) and (step.edges.weighted or not info.simple):
            # No oracle gives a sum of weights or of copies, so the degree is one more aggregate.
            edges, one = step.edges, np.ones(1, np.float32)
            degree = wire(Scale(one, one), wire(Degree().over(edges), wire(One(stored(edges.relation[0])))))
            sent = wire(ByDegree(), inputs[0], degree)
            moved.append(wire(ByDegree(), wire(Add(), wire(Sum().over(edges), sent), sent), degree))
        else:
            moved.append(wire(step, *inputs))
    outputs, needs = tuple(moved[value] for value in wired.outputs), model.needs._replace(weighs=())
    return replace(wired, wires=tuple(wires), outputs=outputs, needs=needs, returns=model.returns)
