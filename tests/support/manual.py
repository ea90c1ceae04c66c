"""Runs a page's code blocks in order, as a reader would, but on free ports."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.processes import free_port, need, wait_until

ROOT = Path(__file__).parents[2]
# A refusal fails the block, and `make` takes the environment that runs these tests as already installed.
PRELUDE = f"""
curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; echo; }}
make() {{ command make -C '{ROOT}' VENV='{sys.prefix}' --old-file '{sys.prefix}/.installed' "$@"; }}
trap 'env -0 > .exported' EXIT
"""
SESSION = """
import json, os, sys
names = {"__name__": "__main__"}
for line in sys.stdin:
    variables, path = json.loads(line)
    os.environ.update(variables)
    exec(compile(open(path).read(), path, "exec"), names)
    sys.stdout.flush()
    os.remove(path)
"""
"""One interpreter runs all of a page's Python. It deletes each block's file when it is done with it."""


def blocks(page):
    """Pairs of a language and its code."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(steps, folder, replacing=None):
    """What the blocks printed. One that starts a server runs on until the end."""
    bash, printed = need("bash"), folder / "printed"
    need("curl"), need("make")
    http, redis = str(free_port()), str(free_port())
    servers = {"make demo": http, "constgnn serve": http, "redis-server": redis}
    words = {"localhost:8000": f"127.0.0.1:{http}", "localhost:6379": f"127.0.0.1:{redis}"}
    words |= {"--port 6379": f"--port {redis} --bind 127.0.0.1 --logfile redis.log", **(replacing or {})}
    variables = os.environ | {
        "CONSTGNN_HOME": str(folder / "unnamed"),
        "CONSTGNN_PORT": http,
        "NO_PROXY": "*",
    }
    variables |= {"CONSTGNN_LOG_REQUESTS": "false", "COLUMNS": "120"}
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with printed.open("a") as output, ExitStack() as stack:
        where = {"cwd": folder, "stdout": output, "text": True}
        line = [sys.executable, "-c", SESSION]
        python = stack.enter_context(subprocess.Popen(line, stdin=subprocess.PIPE, env=variables, **where))
        for language, code in steps:
            for old, new in words.items():
                code = code.replace(old, new)
            line = [bash, "-ec", PRELUDE + code]
            if language == "python":
                _run_in(python, code, variables, folder / "block.py")
            elif port := next((port for start, port in servers.items() if code.startswith(start)), None):
                if port == redis:
                    need("redis-server")
                stack.enter_context(_serving(line, port, where | {"env": variables}))
            else:
                subprocess.run(line, check=True, timeout=600, env=variables, **where)
                exported = (folder / ".exported").read_text().split("\0")[:-1]
                variables = dict(each.split("=", 1) for each in exported)
    return printed.read_text()


def assert_shown(steps, printed):
    """A comment on a line of its own shows output. Dots stand for any text, and figures may differ."""
    for _, code in steps:
        for shown in re.findall(r"^ *# (.*)", code, re.MULTILINE):
            pattern = ".*".join(map(re.escape, shown.strip().split("...")))
            pattern = re.sub(r"(\\ )+", " +", pattern)
            if not re.fullmatch(r"[\d ]+", shown):
                pattern = re.sub(r"(?<![\w@])\d+(\\\.\d+|,\d{3})*", r"\\d[\\d.,e+-]*", pattern)
            assert re.search(rf"^ *{pattern} *$", printed, re.MULTILINE), (shown, printed)


def _run_in(python, code, variables, path):
    path.write_text(code)
    print(json.dumps([variables, str(path)]), file=python.stdin, flush=True)
    wait_until(lambda: python.poll() is not None or not path.exists(), 600)
    assert python.poll() is None, code


@contextmanager
def _serving(line, port, where):
    def listens():
        with socket.create_connection(("127.0.0.1", int(port))):
            return True

    # Every process of the block holds this pipe open, so reading to its end waits for them all.
    with subprocess.Popen(line, start_new_session=True, stderr=subprocess.PIPE, **where) as shell:
        try:
            wait_until(lambda: shell.poll() is not None or listens(), 600)
            assert shell.poll() is None, shell.stderr.read()
            yield
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGTERM)
            shell.stderr.read()
