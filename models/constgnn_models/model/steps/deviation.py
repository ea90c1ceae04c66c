"""The standard deviation of a node's messages, as in PNA (Corso et al. 2020)."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.model.steps.aggregation import (
    BOUNDS,
    COUNT,
    LENGTHS,
    ROUNDINGS,
    TALLY,
    WEAR,
    WORN,
    Aggregation,
    Around,
    States,
)
from constgnn_models.model.steps.program import Program
from constgnn_models.model.steps.step import FINE, Bounded, lengths
from constgnn_storage.arrays import Doubles


class Deviation(Aggregation):
    """For each coordinate. Its state sums the messages, their squares, and their squared errors."""

    name, title, program = "deviation", "PNA", Program()

    def state_width(self, width: int) -> int:
        return TALLY + 2 * width

    def table(self, outputs: Sequence[Bounded], sizes: Doubles) -> tuple[Doubles, Doubles]:
        ((rows, errors),) = outputs
        return np.hstack([rows, rows**2]), np.column_stack([*errors**2, (lengths(rows) + sizes) ** 2])

    def finish(self, states: States, around: Around, own: Sequence[Bounded], number: type) -> Bounded:
        state = states.numbers
        counts, several = np.maximum(state[:, COUNT], 1), state[:, COUNT] > 1
        means, squares = np.hsplit(state[:, TALLY:] / counts[:, None], 2)
        rows = np.sqrt(np.maximum(squares - means**2, 0)) * several[:, None]
        errors = np.sqrt(np.abs(state[:, [BOUNDS, ROUNDINGS]].T) * (1 + 1 / WORN) / counts)
        errors[1] += np.sqrt(FINE * state[:, WEAR + LENGTHS] / counts)
        return Bounded(rows, errors * several)
