"""The command line in a process of its own, forked from one that has imported it and warmed its kernels.

That takes a tenth of the time of a new interpreter.
"""

import multiprocessing
import os
import subprocess
import sys
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["support.warmed"])


class Forked(_CONTEXT.Process):
    """With the part of `Popen`'s interface that the tests use."""

    def __init__(self, arguments, env, stdout=None, stderr=None):
        super().__init__()
        self._arguments, self._env = arguments, env
        self._outputs = {1: _passable(stdout, 1), 2: _passable(stderr, 2)}

    def __enter__(self):
        path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, sys.path)])
        with patch.dict(os.environ, PYTHONPATH=path):
            forkserver.ensure_running()
        self.start()
        for output in self._outputs.values():
            output.close()
        return self

    def __exit__(self, *error):
        self.join()

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        return self.exitcode

    def run(self):
        from constgnn.cli import main

        os.environ.clear()
        os.environ.update(self._env)
        for number, output in self._outputs.items():
            os.dup2(output.fileno(), number)
        main(self._arguments)


def _passable(file, inherited):
    """multiprocessing can hand a `Connection`'s descriptor to a child."""
    if file == subprocess.DEVNULL:
        return Connection(os.open(os.devnull, os.O_WRONLY))
    return Connection(os.dup(file.fileno() if file else inherited))
