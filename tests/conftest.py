import contextlib
import itertools
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.hubs import RunningHub
from tests.support.servers import Postgres

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

QUICK_FOLDERS = ("remote", "server", "skills", "wire")


def pytest_collection_modifyitems(items):
    """Quick files run last, so that the parallel runners finish together."""
    items.sort(key=lambda item: item.path.parent.name in QUICK_FOLDERS)


@pytest.fixture
def start_hub(tmp_path):
    """Starts hubs, as `RunningHub` takes them, that end with the test."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda *agents, **options: stack.enter_context(
            RunningHub(tmp_path / f"hub{next(numbers)}", *agents, **options)
        )


@pytest.fixture
def project(hub):
    """A new one, on the `hub` of the test's own folder or file."""
    return hub.create_project()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "json", "postgres"])
def new_storage(request):
    """Runs a test on each store. Call it for the `storage` setting of an empty one."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    return lambda: request.param
