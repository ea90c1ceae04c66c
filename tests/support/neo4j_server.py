"""A real Neo4j on loopback. Maven fetches its jars once, into the user's cache folder."""

import hashlib
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from support.processes import free_port, need

PASSWORD = "only-for-tests"
_LAUNCHER = Path(__file__).with_name("neo4j_launcher")
_TRUSTING = ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]  # only start-up gains
_OPENED = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "java.io", "sun.nio.ch")]
# Cypher's planner makes much garbage and much code. With the JVM's defaults it pays for growing the heap,
# and for flushing compiled code.
ROOMY = ("-XX:+UseTransparentHugePages", "-XX:MetaspaceSize=256m", "-XX:ReservedCodeCacheSize=240m")
# One collector thread and the quick compiler only: such a server starts sooner and leaves the tests a core.
FRUGAL = (*ROOMY, "-Xms1500m", "-Xmx1500m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def _installed(version):
    """The folder of the server's jars and the compiled launcher."""
    pom, source = _LAUNCHER / "pom.xml", _LAUNCHER / "Launcher.java"
    folder = user_cache_path("constgnn-tests", ensure_exists=True)
    jars = (
        folder / f"neo4j-{version}-{hashlib.sha256(pom.read_bytes() + source.read_bytes()).hexdigest()[:12]}"
    )
    with FileLock(folder / "neo4j.lock"):
        if not jars.exists():
            draft = jars.with_suffix(".draft")
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
            subprocess.run(
                [
                    need("mvn"),
                    "-B",
                    "-q",
                    "-f",
                    pom,
                    goal,
                    f"-DoutputDirectory={draft}",
                    f"-Dneo4j={version}",
                ],
                check=True,
            )
            subprocess.run([need("javac"), "-proc:none", "-cp", draft / "*", "-d", draft, source], check=True)
            draft.rename(jars)
    return jars


class Server:
    """It keeps its folder and port, so it can be killed and started again."""

    def __init__(self, folder, options=FRUGAL, version="5.26.30"):
        self.version = version
        self.folder, self.options, self.port = folder, options, free_port()
        self.url = f"bolt://neo4j:{PASSWORD}@127.0.0.1:{self.port}"

    def start(self):
        jars = _installed(self.version)
        path = f"{jars}{os.pathsep}{jars / '*'}"
        line = [need("java"), *self.options, *_TRUSTING, *_OPENED, "-cp", path, "Launcher"]
        self._process = subprocess.Popen(
            [*line, self.folder, str(self.port), PASSWORD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert b"ready\n" in iter(self._process.stdout.readline, b""), "Neo4j stopped while starting"

    def kill(self):
        with self._process:
            self._process.kill()

    @contextmanager
    def hanging(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def stop(self):
        """A clean stop spares the next start its recovery."""
        self._process.communicate()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


@contextmanager
def running():
    """The store URL of a new, empty server, or of the one that CONSTGNN_TEST_NEO4J names."""
    if url := os.environ.get("CONSTGNN_TEST_NEO4J"):
        yield url
        return
    with tempfile.TemporaryDirectory(prefix="neo4j-") as folder, Server(folder) as server:
        yield server.url
