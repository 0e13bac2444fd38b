import random
import re
from base64 import b64encode

import pytest
from playwright.sync_api import expect

from meshgate.storage.rows import CHUNK_BYTES
from tests.panel.common import MARKUP, bearer
from tests.remote.fake import Fake
from tests.support.hubs import RunningHub

AGENTS = """
from meshgate import Artifact, File, InputRequired, agent

@agent
def filer(turn):
    if turn.text == "first":
        raise InputRequired("And the other?")
    yield Artifact("report", "Done.", File("chart.svg", b"<svg onload='document.title=1'/>"))
"""
PAGE = b"<script>document.title=1</script>"


@pytest.fixture(scope="module")
def hub(tmp_path_factory, env):
    with RunningHub(tmp_path_factory.mktemp("hub"), AGENTS, env=env) as running:
        yield running
        assert "A request failed" not in running.log


def file(content, name):
    return {"raw": b64encode(content).decode(), "filename": name, "mediaType": "text/html"}


def fetch(hub, task, headers=None, **query):
    query = {"id": task["id"], "event": 1, "part": 0} | query
    return hub.http.get(f"{hub.url}/panel/file", params=query, headers=headers or hub.admin)


def test_the_files_of_every_message_and_artifact_download(tab, hub):
    task = hub.send("filer", parts=[{"text": "first"}, file(PAGE, "ä #1.html"), file(b"", "")])
    hub.send("filer", parts=[{"text": "second"}, file(b"\xfb\xff", MARKUP)], taskId=task["id"])
    tab.open(f"task?id={task['id']}")
    expect(tab.locator("#files a")).to_have_count(4)
    got = []
    for link in tab.locator("#files a").all():
        with tab.expect_download() as download:
            link.click()
        got.append((download.value.suggested_filename, download.value.path().read_bytes()))
    assert [content for _, content in got] == [PAGE, b"", b"\xfb\xff", b"<svg onload='document.title=1'/>"]
    assert (got[0][0], got[3][0]) == ("ä #1.html", "chart.svg")
    expect(tab.locator("main img")).to_have_count(0)


@pytest.mark.parametrize("name", ["a.html", "../a\r\nSet-Cookie: b", "\0", "é" * 1000, MARKUP])
def test_a_file_is_an_attachment_whatever_it_claims(hub, name):
    answer = fetch(hub, hub.send("filer", parts=[file(PAGE, name)]))
    assert (answer.content, answer.headers["Content-Type"]) == (PAGE, "application/octet-stream")
    assert answer.headers["Content-Disposition"].startswith("attachment;")
    assert "Set-Cookie" not in answer.headers


def test_an_upload_downloads_until_it_is_deleted(tab, hub):
    content = PAGE + random.Random(1).randbytes(2 * CHUNK_BYTES)
    ann = bearer(hub, "ann", inbounds=["filer"])
    url = hub.http.post(f"{hub.url}/v1/files?name=big.html", content, headers=ann).json()["url"]
    task = hub.send("filer", parts=[{"url": url}], headers=ann)
    tab.open(f"task?id={task['id']}")
    with tab.expect_download() as download:
        tab.locator("#files a", has_text="big.html").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("big.html", content)
    headers = fetch(hub, task).headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == "attachment; filename=big.html"
    assert headers["Content-Length"] == str(len(content))
    assert fetch(hub, task, {"Panel-Key": "none"}).status_code == 401

    assert hub.http.delete(url, headers=hub.admin).ok
    expect(tab.locator("#files a")).to_have_text([re.compile("chart.svg")])
    assert fetch(hub, task).status_code == 404


def test_a_url_is_neither_linked_nor_fetched(tab, hub):
    with Fake() as elsewhere:
        task = hub.send("filer", parts=[{"url": f"{elsewhere.url}/a.txt"}])
        tab.open(f"task?id={task['id']}")
        tab.shows("#input", elsewhere.url)
        expect(tab.locator("#files a, #input a")).to_have_count(1)  # the artifact's
        assert fetch(hub, task).status_code == 404
        assert not elsewhere.seen


def test_only_the_operator_gets_one_and_only_one_that_is_there(hub):
    task = hub.send("filer", parts=[file(PAGE, "a"), {"text": "hi"}])
    assert fetch(hub, task, {"Panel-Key": "none"}).status_code == 401
    for query in ({"part": 1}, {"part": 2}, {"event": 2}, {"event": 99}, {"id": "none"}):
        assert fetch(hub, task, **query).status_code == 404
    for query in ({"part": -2}, {"event": 10**30}, {"event": "x"}, {"id": "\0"}):
        assert fetch(hub, task, **query).status_code == 400
