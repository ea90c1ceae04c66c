"""Real Redis servers on loopback: one alone, or a cluster of three primaries."""

import resource
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support.processes import free_port, need, wait_until

SLOTS = 16384


class Server:
    """One process. It keeps its port and its folder when it is killed and started again."""

    first_words = ()

    def __init__(self, folder, settings, password=None, certificate=None):
        folder.mkdir()
        self.folder, self.port, self.bus_port = folder, free_port(), free_port()
        self.settings = {"port": self.port, "cluster-port": self.bus_port, "bind": "127.0.0.1"}
        self.settings |= {"save": "", "appendonly": "yes", "appendfsync": "no", "logfile": "log"} | settings
        options = {}
        if password:
            self.settings["requirepass"] = password
        if certificate:
            self.settings |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cluster": "yes",
                "tls-auth-clients": "no",
            }
            self.settings |= dict.fromkeys(["tls-cert-file", "tls-key-file", "tls-ca-cert-file"], certificate)
            options = {"ssl": True, "ssl_ca_certs": certificate}
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 1), **options
        )

    def start(self):
        line = [word for name, value in self.settings.items() for word in (f"--{name}", str(value))]
        # Python ignores SIGXFSZ. Left so, a limit on file size fails a write as a full disk does.
        self.process = subprocess.Popen(
            [need("redis-server"), *self.first_words, *line], cwd=self.folder, restore_signals=False
        )
        wait_until(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def fill_disk(self, room):
        """Let the append-only file grow by `room` bytes more, or without limit if that is None."""
        [log] = self.folder.glob("appendonlydir/*.incr.aof")
        limit = resource.RLIM_INFINITY if room is None else log.stat().st_size + room
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


class Deployment(NamedTuple):
    url: str
    servers: list[Server]

    def wait(self):
        """Until every node of a cluster serves its slots."""
        for server in self.servers if len(self.servers) > 1 else ():
            wait_until(lambda client=server.client: client.cluster("info")["cluster_state"] == "ok")


@contextmanager
def deployment(primaries=1, password=None, tls=False, **settings):
    """Other keywords are lines of redis.conf, with `_` for `-`."""
    settings = {name.replace("_", "-"): value for name, value in settings.items()}
    if primaries > 1:
        settings["cluster-enabled"] = "yes"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="constgnn-redis-")))
        certificate = _certificate(folder) if tls else None
        servers = []
        for index in range(primaries):
            servers.append(Server(folder / str(index), settings, password, certificate))
            servers[-1].start()
            stack.callback(servers[-1].kill)
        if primaries > 1:
            _join(servers)
        scheme = "redis" + "s" * tls + "+cluster" * (primaries > 1)
        login = f":{quote(password, safe='')}@" if password else ""
        query = "?" + urlencode({"ssl_ca_certs": certificate}) if tls else ""
        started = Deployment(f"{scheme}://{login}127.0.0.1:{servers[0].port}{query}", servers)
        started.wait()
        yield started


@contextmanager
def single(**options):
    with deployment(1, **options) as started:
        yield started.url


@contextmanager
def cluster(**options):
    with deployment(3, **options) as started:
        yield started.url


class Sentinel(Server):
    def __init__(self, folder, primary, password):
        super().__init__(folder, {}, password)
        lines = (
            ["monitor", f"127.0.0.1 {primary.port} 1"],
            ["down-after-milliseconds", 500],
            ["auth-pass", primary.settings["requirepass"]],
        )
        (folder / "sentinel.conf").write_text(
            "".join(f"sentinel {name} main {value}\n" for name, value in lines)
        )
        self.first_words = ["sentinel.conf", "--sentinel"]


@contextmanager
def monitored():
    """A primary, its replica and a sentinel, with passwords. The sentinel is the last of the servers."""
    settings = {"password": "data", "masterauth": "data", "repl_diskless_sync_delay": 0}
    with deployment(**settings) as first, deployment(**settings) as second:
        [primary], [replica] = first.servers, second.servers
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        sentinel = Sentinel(primary.folder.with_name("sentinel"), primary, "watch")
        sentinel.start()
        try:
            wait_until(
                lambda: [
                    each
                    for each in sentinel.client.sentinel_slaves("main")
                    if each["master-link-status"] == "ok"
                ]
            )
            url = f"redis+sentinel://:data@127.0.0.1:{sentinel.port}/main?sentinel_password=watch"
            yield Deployment(url, [primary, replica, sentinel])
        finally:
            sentinel.kill()


def _join(servers):
    for index, server in enumerate(servers):
        first, end = (SLOTS * share // len(servers) for share in (index, index + 1))
        server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        server.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
    for index, server in enumerate(servers):
        for other in servers[:index]:
            server.client.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)


def _certificate(folder):
    """One file with a key and its self-signed certificate for 127.0.0.1."""
    path = str(folder / "tls.pem")
    line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=constgnn-test"
    extras = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run([need("openssl"), *line.split(), *extras], check=True, capture_output=True)
    return path
