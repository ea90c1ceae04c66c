"""A program written against the release, commit 3004970, keeps working. The pins are never rewritten.

Later versions may add routes, fields, options and metrics. They may not take any away, or change one.
"""

import json

import pytest

from release import surface


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("released")


@pytest.fixture(scope="module")
def gnn(folder):
    with surface.filled(folder) as local:
        yield local


@pytest.fixture(scope="module")
def client(folder, gnn):
    with surface.serving(folder) as running:
        yield running.client


def differences(pinned, found, place):
    if "requestBody" in place and isinstance(found, dict) and "anyOf" in found.keys() - pinned:
        yield from differences(pinned, found["anyOf"][0], place)  # a body may take further forms
    elif place[-1] == "many" and not pinned:
        pass  # an option may become one that can be repeated
    elif isinstance(pinned, dict) and isinstance(found, dict):
        for key in pinned:
            yield from differences(pinned[key], found.get(key, "absent"), [*place, key])
    elif isinstance(pinned, list) and place[-1] == "required" and "requestBody" not in place:
        yield from differences(dict.fromkeys(pinned), dict.fromkeys(found), place)  # a reply may hold more
    elif isinstance(pinned, list) and isinstance(found, list) and len(pinned) == len(found):
        for index, pair in enumerate(zip(pinned, found, strict=True)):
            yield from differences(*pair, [*place, index])
    elif place[-1] in ("message", "detail") and isinstance(pinned, str) and str(found).startswith(pinned):
        pass  # an error may give more advice
    elif found != (pytest.approx(pinned, rel=1e-4, abs=2e-6) if isinstance(pinned, float) else pinned):
        yield f"{' / '.join(map(str, place))}: {pinned!r:.200} is now {found!r:.200}"


@pytest.mark.parametrize(
    ("part", "fixtures"),
    [
        ("commands", []),
        ("python", []),
        ("hashes", ["gnn"]),
        ("answers", ["gnn"]),
        ("replies", ["client"]),
        ("metrics", ["client"]),
        ("openapi", ["client"]),
    ],
)
def test_the_release_is_kept(request, part, fixtures):
    pinned = json.loads((surface.HERE / f"{part}.json").read_text())
    found = json.loads(json.dumps(getattr(surface, part)(*map(request.getfixturevalue, fixtures))))
    assert pinned and not list(differences(pinned, found, [part]))
