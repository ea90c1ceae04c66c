"""`Client` against a real server, behind a relay on loopback that loses replies or acts as a proxy."""

import multiprocessing
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import constgnn
from constgnn.python import client as client_module
from support.processes import free_port, service


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with constgnn.Local(home) as gnn:
        gnn.load([(0, 1)], np.eye(4), directed=True, duplicates="count")
    with service("--home", home, stderr=subprocess.DEVNULL) as running:
        yield running.client.base_url.port


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(client_module, "_PAUSES", (0, 0))


@contextmanager
def relay(port, lost=0):
    """Yields its port and the requests that it has seen. The first `lost` replies are not passed on."""
    seen = []

    def upstream(caller, server, heard):
        with suppress(OSError):
            while data := caller.recv(1 << 16):
                heard.extend(data), server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as caller, socket.create_connection(("127.0.0.1", port)) as server:
                    seen.append(heard := bytearray())
                    threading.Thread(target=upstream, args=[caller, server, heard], daemon=True).start()
                    while (data := server.recv(1 << 16)) and len(seen) > lost:
                        caller.sendall(data)
                    with suppress(OSError):
                        caller.shutdown(socket.SHUT_RDWR)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], seen
        listener.shutdown(socket.SHUT_RDWR)


def copies(gnn, node):
    return [each.copies for each in gnn.neighbors(node).neighbors]


def test_a_counted_edge_is_added_once_when_replies_are_lost(port):
    with relay(port, lost=2) as (near, seen), constgnn.Client(f"http://127.0.0.1:{near}") as gnn:
        assert gnn.change(add_edges=[(0, 2)]).applied and len(seen) == 3
        assert copies(gnn, 2) == [1]
        assert gnn.change(add_edges=[(0, 2)]).applied and copies(gnn, 2) == [2]


def test_a_client_that_gives_up_names_the_id_to_send_again(port):
    with relay(port, lost=3) as (near, _), constgnn.Client(f"http://127.0.0.1:{near}") as gnn:
        with pytest.raises(constgnn.Unavailable, match="may have been applied") as caught:
            gnn.change(add_edges=[(0, 3)])
        assert not gnn.change(add_edges=[(0, 3)], batch_id=caught.value.batch_id).applied
        assert copies(gnn, 3) == [1]
    with (
        constgnn.Client(f"http://127.0.0.1:{free_port()}") as gnn,
        pytest.raises(constgnn.Unavailable) as caught,
    ):
        gnn.change(add_edges=[(0, 3)])
    assert caught.value.batch_id is None


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_processes_that_inherit_a_client_each_get_their_own_replies(port):
    fork = multiprocessing.get_context("fork")
    start = fork.Barrier(4, timeout=60)

    def ask(node):
        start.wait()
        assert {gnn.neighbors(node).node for _ in range(20)} == {node}

    with constgnn.Client(f"http://127.0.0.1:{port}", timeout=10) as gnn:
        gnn.graphs()  # its connection stays open
        children = [fork.Process(target=ask, args=[node]) for node in "123"]
        for child in children:
            child.start()
        ask("0")
        assert [child.join() or child.exitcode for child in children] == [0, 0, 0]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST"])
def test_no_proxy_sees_a_request_for_this_machine(port, monkeypatch, variable, host):
    with relay(port) as (proxy, seen):
        for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy}")
        with constgnn.Client(f"http://{host}:{port}", "a key") as gnn:
            assert list(gnn.graphs()) == ["default"] and not seen


def test_other_hosts_are_left_to_the_proxy():
    """Numeric addresses, so that nothing is looked up."""
    own = ["127.0.0.2", "127.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "api.localhost", "localhost."]
    assert all(map(client_module._is_this_machine, own)) and not client_module._is_this_machine("192.0.2.1")
