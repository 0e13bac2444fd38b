"""The thread that reads a worker's socket may run a job, and reading never stops for it."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshgate.agents.runtime import reader
from meshgate.client.pool import Pool
from tests.support.hubs import until


class Line:
    """Stands for the socket: what is put in is a job to run, or an error to raise."""

    def __init__(self):
        self.items, self.readers, self.flushes = queue.SimpleQueue(), [], []
        self._alone = threading.Lock()

    def read(self):
        assert self._alone.acquire(blocking=False), "two threads read at once"
        item = self.items.get()
        self.readers.append(threading.get_ident())
        self._alone.release()
        if isinstance(item, Exception):
            raise item
        return item


@pytest.fixture
def line():
    line, pool = Line(), Pool("test")
    with ThreadPoolExecutor(1) as owner:
        line.reader = reader.Reader(pool, line.read, lambda: line.flushes.append(1))
        running = owner.submit(line.reader.run)
        yield line
        line.items.put(EOFError())
        with pytest.raises(EOFError):
            running.result(30)
    pool.close()


def test_a_job_runs_on_the_thread_that_read_it_and_is_flushed(line):
    threads = []
    for _ in range(500):
        line.items.put(lambda: threads.append(threading.get_ident()))
    until(lambda: len(line.flushes) == 500)
    assert sorted(threads) == sorted(line.readers)


def test_reading_goes_on_while_jobs_block_and_one_reader_is_left_when_they_return(line):
    everyone = threading.Barrier(6, timeout=30)
    for _ in range(3):
        line.flushes.clear()
        for _ in range(5):
            line.items.put(everyone.wait)
        everyone.wait()
        until(lambda: len(line.flushes) == 5)


def test_the_end_is_noticed_while_a_job_blocks(line):
    line.items.put(threading.Event().wait)
    line.items.put(None)
    until(lambda: len(line.readers) == 2)


def test_a_job_that_asks_for_relief_waits_for_no_tick(monkeypatch, line):
    monkeypatch.setattr(reader, "TICK_SECONDS", 3600)
    next_job = threading.Event()
    line.items.put(lambda: (line.reader.relieve(), next_job.wait()))
    line.items.put(next_job.set)
    until(lambda: len(line.flushes) == 2)
