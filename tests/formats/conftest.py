import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from constgnn import Local
from support import home_sample, neo4j_sample
from support.neo4j_user import User
from support.redis_servers import single

HERE = Path(__file__).parent


@pytest.fixture(params=["embedded", "redis", pytest.param("neo4j", marks=pytest.mark.neo4j)])
def restore(request, home):
    """Puts a sample of `home_sample` in `home` and in one kind of store. Returns that store's URL."""

    def run(sample, graphs=tuple(home_sample.NODES)):
        shutil.unpack_archive(HERE / f"{sample}.zip", home)
        if request.param == "redis":
            return stack.enter_context(single(dir=home, appendonly="no")) + "?durable=no"
        if request.param == "embedded":
            return ""
        user = stack.enter_context(closing(User(url := request.getfixturevalue("neo4j_url"))))
        neo4j_sample.restore(user, HERE / f"{sample}-neo4j.json")
        stack.callback(clear, user, url, graphs)
        return url

    def clear(user, url, graphs):
        """The next sample uses the same server and names."""
        with Local(home, store=url) as gnn:
            for name in graphs:
                gnn.drop(name)
        left = "MATCH (g:ConstgnnGraph) WHERE split(g.name, '/')[0] IN $names DELETE g"
        user(left, names=list(graphs))

    with ExitStack() as stack:
        yield run
