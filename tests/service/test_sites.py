"""Which values of Host and Origin a server without keys accepts. test_hardship.py asks a real one."""

import pytest

from constgnn.http.sites import Sites
from constgnn.operations.schemas.problems import Forbidden
from constgnn.settings import read_settings
from constgnn_storage.errors import InvalidRequest

LISTED = {"allowed_hosts": "GNN.example, proxy.example:8443"}
OPEN = {"host": "0.0.0.0", "allow_no_keys": True}


def check(settings, method="POST", **headers):
    raw = {name.replace("_", "-").encode(): value.encode() for name, value in headers.items()}
    return Sites(read_settings(**settings)).check(method, raw)


@pytest.mark.parametrize(
    ("settings", "host"),
    [
        *(({}, host) for host in ["localhost", "LocalHost:9", "gnn.localhost", "127.0.0.2:80", "[::1]:80"]),
        ({}, "[::1]"),
        ({"host": "laptop"}, "laptop:8000"),
        (OPEN, "192.0.2.7:8000"),
        (OPEN, "[2001:db8::7]:8000"),
        (LISTED, "gnn.example:8000"),
        (LISTED, "proxy.example"),
    ],
)
def test_the_servers_own_names_pass_alone_or_from_its_own_page(settings, host):
    assert check(settings, host=host) is check(settings, host=host, origin=f"http://{host}") is None


@pytest.mark.parametrize("settings", [{}, OPEN, LISTED])
@pytest.mark.parametrize(
    "headers",
    [
        *({"host": host} for host in ["", "other.example", "localhost.other.example", "127.0.0.1.example"]),
        *({"host": host} for host in ["notlocalhost", "localhost:80@other.example", "a.gnn.example"]),
        *({"origin": origin} for origin in ["null", "", "http://other.example", "http://localhost:3000"]),
        {"origin": "http://192.0.2.7:8000"},
        {"origin": "https://gnn.example:3000"},
        {"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"},
        {"sec_fetch_site": "same-site", "sec_fetch_dest": "script", "method": "GET"},
    ],
)
def test_another_site_is_refused_and_told_the_setting(settings, headers):
    with pytest.raises(Forbidden, match="CONSTGNN_ALLOWED_HOSTS"):
        check(settings, **{"host": "localhost:8000"} | headers)


def test_a_listed_page_passes_through_a_proxy_that_rewrites_host():
    assert check(LISTED, host="127.0.0.1:8000", origin="https://proxy.example:8443") is None


def test_a_link_from_another_site_may_be_followed():
    assert check({}, "GET", host="localhost", sec_fetch_site="cross-site", sec_fetch_dest="document") is None


@pytest.mark.parametrize("value", ["*", "https://gnn.example"])
def test_the_setting_takes_only_names(value):
    with pytest.raises(InvalidRequest, match="CONSTGNN_ALLOWED_HOSTS"):
        read_settings(allowed_hosts=value)
