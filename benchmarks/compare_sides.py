"""The two sides of `compare.py`: their code, and their processes, with a watch on memory and disk."""

import hashlib
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import await_ready, port_of
from workload import WORK

ROOT = Path(__file__).absolute().parents[1]
_PACKAGES = ("storage", "models", "service")
_SPARE_MEMORY, _SPARE_DISK = 1e9, 3e9


class Stopped(Exception):
    """A side's process did not answer. The text says why."""


@dataclass(frozen=True)
class Side:
    name: str
    folder: Path
    version: str
    """A commit, or a digest of the working tree's source."""

    @staticmethod
    def of_tree() -> "Side":
        digest = hashlib.sha256()
        for path in sorted(path for package in _PACKAGES for path in (ROOT / package).rglob("*.py")):
            digest.update(path.read_bytes())
        return Side("tree", ROOT, digest.hexdigest()[:7])

    @staticmethod
    def of_revision(revision: str) -> "Side":
        line = ["git", "rev-parse", "--short", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
        commit = subprocess.check_output(line, cwd=ROOT, text=True).strip()
        if not (folder := WORK / "revisions" / commit).exists():
            archive = subprocess.check_output(["git", "archive", commit, *_PACKAGES], cwd=ROOT)
            (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
            subprocess.run(["tar", "-x"], cwd=draft, input=archive, check=True)
            draft.rename(folder)
        return Side("base", folder, commit)

    @property
    def variables(self) -> dict[str, str]:
        """None of the caller's settings gets through, since one might name a real store."""
        kept = {key: value for key, value in os.environ.items() if not key.startswith("CONSTGNN_")}
        threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "CONSTGNN_THREADS")
        path = os.pathsep.join(str(self.folder / package) for package in _PACKAGES)
        return kept | dict.fromkeys(threads, "1") | {"PYTHONPATH": path}


class Process:
    """It is killed, with its children, once its heap passes `memory` bytes or the machine is nearly full."""

    def __init__(self, side: Side, arguments: list[Any], memory: float, **options: Any) -> None:
        options["env"] = side.variables | options.get("env", {})
        self.popen = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=WORK, **options)
        self.cause, self._ended = "it failed", threading.Event()
        threading.Thread(target=self._watch, args=(memory,), daemon=True).start()

    def heaps(self) -> dict[int, int]:
        """Bytes that are not mapped from files, for it and each process below it."""
        found, waiting = {}, [self.popen.pid]
        while waiting:
            with suppress(OSError, IndexError):  # it has just ended
                folder = Path("/proc", str(pid := waiting.pop()))
                found[pid] = _bytes_in(folder / "status", "RssAnon")
                for children in folder.glob("task/*/children"):
                    waiting += map(int, children.read_text().split())
        return found

    def kill(self, cause: str = "it was stopped") -> None:
        if not self._ended.is_set():
            self.cause = cause
            self._ended.set()
            for pid in self.heaps() if self.popen.poll() is None else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.popen.wait()

    def _watch(self, memory: float) -> None:
        while not self._ended.wait(0.25):
            if sum(self.heaps().values()) > memory:
                self.kill(f"its heap passed {memory / 1e9:g} GB")
            elif _bytes_in(Path("/proc/meminfo"), "MemAvailable") < _SPARE_MEMORY:
                self.kill("the machine's memory ran low")
            elif shutil.disk_usage(WORK).free < _SPARE_DISK:
                self.kill("the disk ran low")


class User(Process):
    """The other end of `compare_user.py`. Its call returns what the method of that name returns."""

    def __init__(self, side: Side, home: Path, store: str, memory: float, data: Path | None) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        line = [Path(__file__).with_name("compare_user.py").absolute(), theirs.fileno(), home, store]
        variables = {"CONSTGNN_TEST_DATA": str(data.absolute())} if data else {}
        with theirs:
            super().__init__(side, line, memory, pass_fds=[theirs.fileno()], env=variables)
        assert Path(self("source")).is_relative_to(side.folder), "another constgnn comes first on the path"

    def __call__(self, method: str, *arguments: object, patience: float | None = None) -> Any:
        try:
            self._connection.send((method, arguments))
            if self._connection.poll(patience):
                return self._connection.recv()
            self.kill(f"one call took over {patience:g} s")
        except (EOFError, ConnectionError):
            pass
        raise Stopped(self.cause)


class Server(Process):
    """`constgnn serve` with its defaults, so it logs and audits."""

    def __init__(self, side: Side, home: Path, store: str, memory: float, workers: int) -> None:
        line = ["-m", "constgnn", "serve", "--home", home, "--port", 0, "--workers", workers]
        variables = {"CONSTGNN_STORE": store, "CONSTGNN_DEVICE": "cpu", "TMPDIR": str(home)}
        with (home / "server.log").open("w") as log:
            super().__init__(side, line, memory, env=variables, stdout=subprocess.PIPE, stderr=log, text=True)
        self.port = port_of(self.popen)
        await_ready(self.port)


@contextmanager
def killed_after(process: Any) -> Iterator[Any]:
    """Closing a store would wait for its compaction, which nothing measures any more."""
    try:
        yield process
    finally:
        process.kill()


def _bytes_in(path: Path, field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", path.read_text())[0])
