"""The signals that stop a worker or its supervisor.

They come through a pipe, since a Python handler does not run while the main thread waits on a lock
and another thread was given the signal.
"""

import os
import select
import signal
from collections.abc import Iterable

SHOW_STACKS = signal.SIGUSR2  # a worker prints where each of its threads is, which needs no GIL, and dies
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


class Signals:
    """The stopping signals that this process has had. Make one in its main thread."""

    def __init__(self) -> None:
        self._heard: list[int] = []
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        signal.set_wakeup_fd(self._writing)
        for number in _STOPPING:
            signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=_restore)  # or multiprocessing could not end its children

    @property
    def stop(self) -> bool:
        return bool(self._heard)

    @property
    def at_once(self) -> bool:
        """SIGTERM does not count: it is passed on after a first Ctrl-C too."""
        return signal.SIGQUIT in self._heard or self._heard.count(signal.SIGINT) > 1

    def wait(self, seconds: float | None = None, descriptors: Iterable[int] = ()) -> None:
        """Until a signal comes, `wake` is called, or one of the descriptors can be read."""
        poller = select.poll()
        for descriptor in (self._reading, *descriptors):
            poller.register(descriptor, select.POLLIN)
        if self._reading in dict(poller.poll(seconds and seconds * 1000)):
            self._heard += [number for number in os.read(self._reading, 256) if number in _STOPPING]

    def wake(self) -> None:
        os.write(self._writing, b"\0")


def _restore() -> None:
    signal.set_wakeup_fd(-1)
    for number in _STOPPING:
        signal.signal(number, signal.SIG_DFL)
