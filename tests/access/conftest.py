import pytest

from tests.access.common import AGENTS
from tests.support.hubs import RunningHub


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    """Shared by the modules that need no settings of their own."""
    settings = {
        "forward_headers": ["X-Tenant"],
        "cors_origins": ["HTTPS://App.Example:443/", "http://localhost:5173"],
    }
    with RunningHub(tmp_path_factory.mktemp("access"), AGENTS, **settings) as running:
        yield running
