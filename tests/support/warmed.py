"""Importing this does what is slow in a server's start. `forked` has its parent process do so."""

import gc

import torch

import constgnn.cli
import constgnn.http.server  # noqa: F401
from constgnn_models.warmup import warm_up

torch.set_num_threads(1)  # a fork would lose the pool's threads
warm_up("cpu")
gc.freeze()
