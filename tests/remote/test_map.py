"""Many calls at once: `RemoteAgent.map` and `meshgate call --each`."""

import itertools
import json
import os
import pty
import subprocess
import threading

import pytest

from meshgate.errors import RemoteError
from tests.remote.fake import WORKING, hang_up, http, silence, stream, task
from tests.support.hubs import MESHGATE, until

SEND = "SendStreamingMessage"


def echo(request):
    text = request.params["message"]["parts"][0]["text"]
    odd = {
        "fail": stream({"task": task("FAILED", says="because")}),
        "drop": hang_up,
        "hang": stream(WORKING, then=silence),
        "401": http(401),
    }
    odd.get(text, stream({"task": task(text=text.upper())}))(request)


def each(fake, *more, **options):
    fake.on(SEND, echo)
    return subprocess.run([*MESHGATE, "call", fake.url, "--each", *more], timeout=60, **options)


def test_results_keep_their_order_though_the_first_ends_last(fake, remote):
    others_done = threading.Event()

    def answer(request):
        if request.params["message"]["parts"][0]["text"] == "a0":
            others_done.wait(30)
        elif len(fake.seen[SEND]) == 40:
            others_done.set()
        echo(request)

    fake.on(SEND, answer)
    results = remote.map((f"a{n}" for n in range(40)), concurrency=2, skill="s")
    assert [result.text for result in results] == [f"A{n}" for n in range(40)]
    assert others_done.is_set() and fake.seen[SEND][9].params["message"]["metadata"] == {"skill": "s"}


def test_failures_are_results_unless_all_would_fail(fake, remote):
    fake.on(SEND, echo)
    failed, dropped, good = remote.map(["fail", "drop", "a"])
    assert (failed.state, failed.status_text, failed.error) == ("TASK_STATE_FAILED", "because", None)
    assert (dropped.state, dropped.error.cause, good.text) == ("TASK_STATE_FAILED", "disconnected", "A")
    with pytest.raises(RemoteError, match="401"):
        list(remote.map(["a", "401"]))
    with pytest.raises(TypeError, match="list"):
        remote.map("text")


def test_it_takes_only_what_it_can_send_and_cancels_that_when_left(fake, remote):
    fake.on(SEND, echo)
    taken = itertools.count()
    results = remote.map(("hang" if n else "a" for n in taken), concurrency=4)
    assert next(results).text == "A"
    hanging = next(taken) - 1
    until(lambda: len(fake.seen[SEND]) == hanging + 1)
    results.close()
    until(lambda: len(fake.seen["CancelTask"]) >= hanging)
    assert hanging <= 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_line_of_a_file(fake, tmp_path, encoding):
    (tmp_path / "in").write_bytes("é\r\n\r\n  \r\nfail\r\nb\u2028c".encode(encoding))
    done = each(fake, tmp_path / "in", capture_output=True, text=True)
    rows = [(row["line"], row["input"], row["text"]) for row in map(json.loads, done.stdout.splitlines())]
    assert rows == [(1, "é", "É"), (4, "fail", "because"), (5, "b\u2028c", "B\u2028C")]
    assert (
        done.returncode == 1 and "1 of 3 tasks failed" in done.stderr and len(done.stderr.splitlines()) == 1
    )


def test_a_file_that_is_not_text_sends_nothing(fake):
    done = each(fake, "-", input=b"a\nb\xff\n", capture_output=True)
    assert (done.returncode, b"Line 2" in done.stderr, fake.seen[SEND]) == (1, True, [])


def test_a_terminal_is_shown_progress(fake):
    ours, theirs = pty.openpty()
    done = each(fake, "-", input=b"a\nb\n", stdout=subprocess.PIPE, stderr=theirs)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 2)
    assert b"2/2" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)
