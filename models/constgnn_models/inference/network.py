"""A model on one device. Blocks of rows come from the host and go back to it."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property

import numpy as np
import torch

from constgnn_models.bounds.approximability import averages, before_unit, obstacle
from constgnn_models.bounds.classes import Head
from constgnn_models.bounds.radii import gains
from constgnn_models.inference import kernels
from constgnn_models.inference.device import Pending, launch, pick_device
from constgnn_models.inference.wired import WiredNetwork
from constgnn_models.steps.activations import Activation
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.model import Chain, Gnn
from constgnn_models.steps.normalize import Normalize
from constgnn_storage.arrays import Floats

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


class Network:
    """Layers are numbered from 1."""

    def __init__(self, model: Gnn, device: str = "cpu", pool: Executor | None = None) -> None:
        """With a `pool`, its idle threads take blocks of a large batch alongside the caller."""
        self.model, self.widths, self.gains, self._pool = model, model.widths, gains(model), pool
        self.device = where = pick_device(device)
        self.obstacle, self.averages = obstacle(model), averages(model)
        self.before_unit = Network(before, device, pool) if (before := before_unit(model)) else None
        steps = (step for stage in model.stages for step in stage.steps)
        self.normalises_inside = not before and any(isinstance(step, Normalize) for step in steps)
        self.head = Head.of(model)
        self.updates = {level: _Placed(stage.on_inputs, where) for level, stage in enumerate(model.stages, 1)}
        self.messages = {n: _Placed(s.message, where) for n, s in enumerate(model.stages, 1) if s.message}
        last = model.stages[-1].update.linear
        _, neighbor = model.stages[-1].split(last.weight)
        self.last_terms = _Placed(Chain(Linear(neighbor, np.zeros_like(last.bias))), where)
        """W_L h for each row h: what a neighbour adds to the last layer's mean."""

    @cached_property
    def wired(self) -> WiredNetwork:
        """The same model, for an index that the sampler's kind cannot serve."""
        return WiredNetwork(self.model)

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
