import pytest

from tests.workflows.scenery import done


@pytest.fixture(autouse=True)
def _nothing_done():
    done.clear()
