"""The sampler's layers on one device. Blocks of rows come from the host and go back to it."""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
import torch

from constgnn_models.device import Pending, launch, pick_device
from constgnn_models.model.stack import Chain, Stack, Stage
from constgnn_models.model.steps.activations import Activation
from constgnn_models.model.steps.linear import Linear
from constgnn_models.sampler import kernels
from constgnn_storage.arrays import Floats, Ints

_FEW_PRODUCTS = 1 << 20
"""A block with fewer multiplications costs less in a plain loop on the host than a call into torch does."""
_HELPERS = 15


class _Placed:
    """A chain of steps, with its weights on the device."""

    def __init__(self, chain: Chain, device: torch.device) -> None:
        # Merged weights are saved in float64, for the answers that are worked out again.
        chain = chain.converted(lambda array: np.array(array, np.float32, order="C"))
        self._weight, self._bias = chain.linear.weight, chain.linear.bias
        self._on_host = [step for step in chain.after if isinstance(step, Activation)]
        self._few_rows = min(64, _FEW_PRODUCTS // self._weight.size) * (
            len(self._on_host) == len(chain.after)
        )
        # Stored by columns, a matrix is multiplied faster.
        self._chain = chain.converted(lambda array: torch.from_numpy(array.copy(order="F")).to(device))
        self._device = device

    def __call__(self, block: Floats) -> Floats:
        if len(block) > self._few_rows:
            return self.launch(block).result()
        rows = kernels.small_product(block, self._weight, self._bias)
        for step in self._on_host:
            rows = step.on_host(rows)
        return rows

    def launch(self, block: Floats) -> Pending:
        return launch(self._chain.forward, block, self._device)


class PlacedStack:
    """Layers are numbered from 1."""

    def __init__(self, stack: Stack, device: str = "cpu", pool: Executor | None = None) -> None:
        """With a `pool`, its idle threads take blocks of a large batch alongside the caller."""
        self._stages, self.widths, self._pool, where = stack.stages, stack.widths, pool, pick_device(device)
        self.updates = {
            level: _Placed(_with_shift(stage), where) for level, stage in enumerate(stack.stages, 1)
        }
        last = stack.stages[-1].neighbor
        self.last_terms = _Placed(Chain(Linear(last, np.zeros(len(last)))), where)
        """W_L h for each row h: what a neighbour adds to the last layer's mean."""

    def inputs(self, level: int, block: Floats, degrees: Ints) -> Floats:
        """What the layer's update takes, from rows [h(u) | mean_w h(w)]."""
        stage = self._stages[level - 1]
        rows = kernels.with_self(block, degrees) if stage.aggregation.includes_self else block
        return rows if stage.shift is None else np.hstack([rows, degrees[:, None] > 0], dtype=np.float32)

    def run(self, level: int, fetch: Callable[[slice | None], Floats], count: int, step: int) -> Floats:
        """Apply one layer's update to `count` vertices, fetching their inputs `step` at a time."""
        if count <= step:
            return self.updates[level](fetch(None))
        out, starts = np.empty((count, self.widths[level]), np.float32), iter(range(0, count, step))

        def work() -> None:
            """While the device multiplies one block, the next is sampled."""
            in_flight: list[tuple[slice, Pending]] = []
            for start in starts:
                rows = slice(start, start + step)
                in_flight.append((rows, self.updates[level].launch(fetch(rows))))
                if len(in_flight) > 1:
                    rows, pending = in_flight.pop(0)
                    out[rows] = pending.result()
            for rows, pending in in_flight:
                out[rows] = pending.result()

        # The caller works too and waits only for helpers that have begun, so a busy pool delays nobody.
        helpers = [self._pool.submit(work) for _ in range(min(_HELPERS, count // step))] if self._pool else []
        try:
            work()
        finally:
            begun = [helper for helper in helpers if not helper.cancel()]
        for helper in begun:
            helper.result()
        return out


def _with_shift(stage: Stage) -> Chain:
    """The shift is one more column of the matrix, for an input that is 1 where a node has a neighbour."""
    if stage.shift is None:
        return stage.update
    weight, bias = stage.update.linear.weight, stage.update.linear.bias
    return stage.update._replace(linear=Linear(np.column_stack([weight, stage.shift]), bias))
