"""The sampler's layers on one device. Blocks of rows come from the host and go back to it."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np

from constgnn_models.model.stack import Chain, Stack, Stage
from constgnn_models.model.steps.linear import Linear
from constgnn_models.sampler import kernels
from constgnn_storage.arrays import Floats, Ints

_FEW_PRODUCTS = 1 << 20
"""A block with fewer multiplications costs less in a plain loop on the host than through a library."""
_SMALL_MATRIX = 512
_HELPERS = 15
_Pending = Callable[[], Floats]
"""Waits for a block's result."""


class _Placed:
    """A chain of steps, with its weights on the device."""

    def __init__(self, chain: Chain, device: str) -> None:
        # Merged weights are saved in float64, for the answers that are worked out again.
        self._chain = chain = chain.converted(lambda array: np.array(array, np.float32, order="C"))
        self._few_rows, self._on_device = min(64, _FEW_PRODUCTS // chain.linear.weight.size), None
        if device != "cpu":
            from constgnn_models.device import launcher

            self._on_device = launcher(chain, device)

    def __call__(self, block: Floats) -> Floats:
        if self._on_device and len(block) > self._few_rows:
            return self._on_device(block).result()
        linear, after = self._chain
        few = len(block) <= self._few_rows or linear.weight.size <= _SMALL_MATRIX
        rows = kernels.small_product(block, linear.weight, linear.bias) if few else linear.on_host(block)
        for step in after:
            rows = step.on_host(rows)
        return rows

    def launch(self, block: Floats) -> _Pending:
        return self._on_device(block).result if self._on_device else partial(np.asarray, self(block))


class PlacedStack:
    """Layers are numbered from 1."""

    def __init__(self, stack: Stack, device: str = "cpu", pool: Executor | None = None) -> None:
        """With a `pool`, its idle threads take blocks of a large batch alongside the caller."""
        self._stages, self.widths, self._pool = stack.stages, stack.widths, pool
        self.updates = {
            level: _Placed(_with_shift(stage), device) for level, stage in enumerate(stack.stages, 1)
        }
        last = stack.stages[-1].neighbor
        self.last_terms = _Placed(Chain(Linear(last, np.zeros(len(last)))), device)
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
            in_flight: list[tuple[slice, _Pending]] = []
            for start in starts:
                rows = slice(start, start + step)
                in_flight.append((rows, self.updates[level].launch(fetch(rows))))
                if len(in_flight) > 1:
                    rows, pending = in_flight.pop(0)
                    out[rows] = pending()
            for rows, pending in in_flight:
                out[rows] = pending()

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
