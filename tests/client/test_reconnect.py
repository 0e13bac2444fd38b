import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshgate import File, Hub, errors
from meshgate.client.mesh import connection
from meshgate.ws import link
from tests.client.relay import Relay
from tests.support.hubs import free_port, need, until


def test_what_was_lost_either_way_is_sent_again_and_delivered_once(join, relay):
    alice, bob = join("alice", relay.url), join("bob")
    relay.losing = {"down"}
    first = alice.send("bob", "stored, and not confirmed", wait=False)
    assert bob.receive().text == "stored, and not confirmed"
    relay.losing = {"up", "down"}
    second = alice.send("bob", "never stored", wait=False)
    relay.cut()
    assert first.wait() == second.wait() == {"bob": "delivered"}
    assert bob.receive().text == "never stored" and not bob.peek()


def test_its_own_dead_socket_is_waited_out_and_the_new_presence_stays(join, relay):
    alice, bob = join("alice", relay.url), join("bob")
    relay.cut(hub_notices=False)
    until(lambda: isinstance(alice.error, errors.NameInUse))
    relay.cut()
    until(lambda: alice.connected and bob.peers() == ["alice"])
    assert bob.send("alice", "hi").wait() == {"alice": "delivered"}


def test_a_silent_hub_is_noticed(join, relay, monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 0.2)
    changes = []
    join("alice", relay.url, on_presence=changes.append)
    relay.losing = {"down"}
    until(lambda: any("heartbeat_timeout" in change.reason for change in changes))
    relay.cut()


def test_peers_that_are_coming_back_are_waited_for_in_order(join, relay):
    alice, bob = join("alice", relay.url), join("bob")
    bob.close()
    before = alice.status()["presenceId"]
    relay.cut()
    until(lambda: alice.status()["presenceId"] not in (before, None))
    with pytest.raises(errors.Timeout, match="'bob' is not present"):
        alice.send("bob", "given up", timeout=4)
    sent = [alice.send("bob", str(n), wait=False) for n in range(5)]
    alice.broadcast("not held up")
    bob = join("bob")
    assert {one.wait()["bob"] for one in sent} == {"delivered"}
    assert sorted(message.text for message in bob.peek()) == list("01234")


def test_the_pause_doubles_to_a_limit_and_it_never_gives_up(join, relay, monkeypatch):
    alice, pauses = join("alice", relay.url, reconnect_ms=500), []
    unwanted = alice._connection._closing
    monkeypatch.setattr(unwanted, "wait", lambda seconds: pauses.append(seconds) or unwanted.is_set())
    relay.refusing = True
    relay.cut()
    until(lambda: len(pauses) > 50)
    relay.refusing = False
    until(lambda: alice.connected)
    for pause, most in zip(pauses, [0.5, 1, 2, 4, 8] + [connection.MAX_RECONNECT_SECONDS] * 45, strict=False):
        assert 0.75 * most <= pause <= most
    assert len(set(pauses[5:])) > 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_members_find_the_homes_hub_again_on_another_port(start_hub, stack, how):
    running = start_hub()
    hub = Hub(home=running.home)
    hub.create_project("work")
    alice, bob = (stack.enter_context(hub.join("work", name, reconnect_ms=20)) for name in ("alice", "bob"))
    assert alice.status()["projects"].count("work") == 1
    running.kill() if how == signal.SIGKILL else running.stop()
    until(lambda: not (alice.connected or bob.connected))
    status = alice.status()
    assert (status["connected"], status["presenceId"], status["peers"]) == (False, None, [])
    assert "work" in status["projects"]
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(alice.ask, "bob", "there?")
        running.settings["port"] = free_port()
        running.start()
        bob.reply(bob.receive(), "yes")
        assert asking.result().text == "yes"


def test_it_works_over_tls_and_checks_the_certificate(join, mesh_hub, tmp_path, monkeypatch, stack):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    subprocess.run(
        [
            need("openssl"),
            *request.split(),
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            key,
            "-out",
            certificate,
        ],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    url = stack.enter_context(Relay(mesh_hub.port, tls)).url
    for call in (Hub(url).projects, lambda: join("alice", url)):
        with pytest.raises(errors.HubUnreachable, match="SSL_CERT_FILE"):
            call()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    alice, bob = join("alice", url), join("bob", url)
    content = ssl.RAND_bytes(3 << 20)
    alice.send("bob", "big", files=[File("big", content)], wait=False)
    for n in range(200):
        bob.send("alice", str(n), wait=False)
    assert bob.receive().files[0].content == content
    assert [alice.receive().text for _ in range(200)] == [str(n) for n in range(200)]
    assert len(alice.history(sender="bob", limit=500)) == 200
