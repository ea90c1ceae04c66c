"""What a release stored opens, whole, in every later one. A sample is never rewritten."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from constgnn_models.registry import Registry
from constgnn_storage.check import check_graph
from constgnn_storage.embedded import EmbeddedStore
from constgnn_storage.redis import RedisStore
from constgnn_storage.writes import Changes
from support.redis_servers import single
from support.stored_sample import CHANGES, answers


@pytest.mark.parametrize("kind", ["embedded", "redis"])
@pytest.mark.parametrize("sample", ["format-1.zip"])
def test_a_stored_sample_answers_as_it_did_and_takes_writes(tmp_path, sample, kind):
    shutil.unpack_archive(Path(__file__).with_name(sample), tmp_path)
    with ExitStack() as stack:
        if kind == "redis":
            store = RedisStore(stack.enter_context(single(dir=tmp_path, appendonly="no")))
        else:
            store = EmbeddedStore(tmp_path / "graphs")
        stack.enter_context(store)
        found = answers(store, Registry(tmp_path / "models"))
        expected = json.loads((tmp_path / "answers.json").read_text())
        assert found.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, atol=1e-5)
        for name in store.names():
            version = store.open(name).info.version
            assert store.apply(name, CHANGES).version == version
            assert store.apply(name, Changes([], [("1", "39")], [], [])).version == version + 1
            assert not check_graph(store, name).findings
