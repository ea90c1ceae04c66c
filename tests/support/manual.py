"""Runs a page's code blocks in order, as a reader would, but on a free port."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from support.processes import free_port, need, wait_until

ROOT = Path(__file__).parents[2]
SERVERS = ("make demo", "constgnn serve")
# A refusal fails the block, and `make` takes the environment that runs these tests as already installed.
PRELUDE = f"""
curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; echo; }}
make() {{ command make -C '{ROOT}' VENV='{sys.prefix}' --old-file '{sys.prefix}/.installed' "$@"; }}
"""


def blocks(page):
    """Pairs of a language and its code."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(steps, folder):
    """What the blocks printed. One that ends by serving runs on until the next such, or the end."""
    bash, port, printed = need("bash"), str(free_port()), folder / "printed"
    need("curl"), need("make")
    variables = {"CONSTGNN_HOME": str(folder / "home"), "CONSTGNN_PORT": port, "NO_PROXY": "*"}
    variables["CONSTGNN_LOG_REQUESTS"] = "false"
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with printed.open("a") as output, ExitStack() as server:
        where = {"cwd": folder, "env": os.environ | variables, "stdout": output}
        for language, code in steps:
            code = code.replace("localhost:8000", f"127.0.0.1:{port}")
            line = [bash, "-ec", PRELUDE + code] if language == "sh" else [sys.executable, "-c", code]
            if code.splitlines()[-1].startswith(SERVERS):
                server.close()
                server.enter_context(_serving(line, port, where))
            else:
                subprocess.run(line, check=True, timeout=600, **where)
    return printed.read_text()


@contextmanager
def _serving(line, port, where):
    def answers():
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, timeout=60).is_success

    # Every process of the block holds this pipe open, so reading to its end waits for them all.
    with subprocess.Popen(line, start_new_session=True, stderr=subprocess.PIPE, text=True, **where) as shell:
        try:
            wait_until(lambda: shell.poll() is not None or answers(), 600)
            assert shell.poll() is None, shell.stderr.read()
            yield
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGTERM)
            shell.stderr.read()
