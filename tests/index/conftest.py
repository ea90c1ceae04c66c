import pytest

from support.indexes import embedded


@pytest.fixture
def store(tmp_path):
    with embedded(tmp_path / "graphs") as opened:
        yield opened
