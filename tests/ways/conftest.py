import pytest

from tests.support.hubs import RunningHub
from tests.ways.common import AGENTS


@pytest.fixture(scope="session")
def ways_hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("ways"), AGENTS) as running:
        yield running


@pytest.fixture
def hub(ways_hub):
    yield ways_hub
    assert "A request failed" not in ways_hub.log


@pytest.fixture
def anyio_backend():
    return "asyncio"
