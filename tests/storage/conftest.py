import pytest

from meshgate.home import Home
from meshgate.settings import Settings
from meshgate.storage.backends.base import open_backend
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.store import Store


class Opener:
    """Calling it closes the store, if it is open, and opens it again."""

    def __init__(self, folder, storage):
        self.home, self.settings, self.store = Home(folder), Settings(storage=storage), None

    def __call__(self):
        self.close()
        self.store = Store(open_backend(self.home, self.settings), Bus(), pytest.fail)
        return self.store

    def close(self):
        if self.store:
            self.store.close()
        self.store = None


@pytest.fixture
def reopen(tmp_path, new_storage):
    opener = Opener(tmp_path, new_storage())
    yield opener
    opener.close()
