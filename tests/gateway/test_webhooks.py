"""Push notifications: their configurations, deliveries, and where they may point."""

import socket
import ssl
import subprocess

import pytest

from meshgate.errors import InvalidParams
from meshgate.gateway.webhooks.configs import addresses, checked, may_dial
from meshgate.networks import networks
from meshgate.wire.a2a import PushConfig
from tests.gateway.caller import AGENTS, Caller, counted, publish, refused, state, states, streamed, text
from tests.gateway.receiver import SILENCE
from tests.support.hubs import need, until


def hooked(caller, script, url, **config):
    return caller.send(script, configuration={"taskPushNotificationConfig": {"url": url} | config})


def create(caller, task, url, **config):
    return caller.call("CreateTaskPushNotificationConfig", {"taskId": task["id"], "url": url} | config)


def delete(caller, config):
    return caller.call("DeleteTaskPushNotificationConfig", {"taskId": config["taskId"], "id": config["id"]})


def configs(caller, task, **params):
    return caller.call("ListTaskPushNotificationConfigs", {"taskId": task["id"]} | params)


def test_configurations_are_keyed_by_task_and_id(each_hub, binding, receiver):
    caller = publish(each_hub, binding=binding)
    task, other = caller.send(), caller.send()
    made = create(caller, task, receiver.url)
    create(caller, task, f"{receiver.url}/old", id="é/mine:1")
    chosen = create(caller, task, f"{receiver.url}/new", id="é/mine:1")
    assert chosen == {"taskId": task["id"], "id": "é/mine:1", "url": f"{receiver.url}/new"}
    assert caller.call("GetTaskPushNotificationConfig", {"taskId": task["id"], "id": "é/mine:1"}) == chosen
    assert configs(caller, task) == {"configs": [made, chosen], "nextPageToken": ""}
    token = configs(caller, task, pageSize=1)["nextPageToken"]
    assert configs(caller, task, pageSize=1, pageToken=token) == {"configs": [chosen], "nextPageToken": ""}
    with refused("TASK_NOT_FOUND"):
        caller.call("GetTaskPushNotificationConfig", {"taskId": other["id"], "id": made["id"]})
    assert delete(caller, chosen) == delete(caller, chosen) == {}
    assert configs(caller, task)["configs"] == [made]


def test_a_task_has_a_bounded_number(actor, receiver):
    task = actor.send()
    for number in [*range(20), 0]:
        create(actor, task, receiver.url, id=str(number))
    with refused("INVALID_PARAMS", "id"):
        create(actor, task, receiver.url)


def test_each_event_is_delivered_in_order_with_the_credentials(each_hub, receiver):
    actor, login = publish(each_hub), {"scheme": "Basic", "credentials": "s3cret"}
    task = hooked(actor, "count 20", f"{receiver.url}/in?a=%20b", token="m4rk", authentication=login)
    events = receiver.hears("COMPLETED")
    # Resumed after its first chunk, a stream has no closing chunk with the whole text, and nor has a webhook.
    assert events[2:] == list(actor.subscribe(task, after="3"))[1:]
    assert events[:2] == list(actor.subscribe(task, after="1"))[1:3]
    assert streamed(events) == counted(20)
    names = ("Authorization", "X-A2A-Notification-Token", "Content-Type")
    sent = {(post.path, *map(post.headers.get, names)) for post in receiver.posts}
    assert sent == {("/in?a=%20b", "Basic s3cret", "m4rk", "application/a2a+json")}
    assert not any(secret in repr(configs(actor, task)) + each_hub.log for secret in ("s3cret", "m4rk"))


def test_many_events_take_few_connections_and_few_commits(start_hub, receiver):
    hub = start_hub(AGENTS, storage="json")
    hooked(Caller(hub, "actor"), "count 500", receiver.url)
    assert streamed(receiver.hears("COMPLETED", 60)) == counted(500)
    assert len({post.port for post in receiver.posts}) < 100
    [journal] = (hub.home / "json").glob("journal-*")
    assert 0 < journal.read_text().count('"hook"') < 100


def test_a_failure_amid_many_events_repeats_that_one_alone(actor, new_receiver):
    flaky = new_receiver(*[200] * 10, 503, 200)
    hooked(actor, "count 20", flaky.url)
    assert streamed(flaky.hears("COMPLETED")) == counted(20)
    assert flaky.posts[10].body == flaky.posts[11].body


@pytest.mark.parametrize("fault", [{"hangs_up": True}, {"promised": 10}], ids=["hangs-up", "stalls"])
def test_a_status_is_enough_whatever_becomes_of_the_connection(actor, new_receiver, fault):
    receiver = new_receiver(**fault)
    hooked(actor, "count 5", receiver.url)
    assert streamed(receiver.hears("COMPLETED", 30)) == counted(5)


def test_a_configuration_sent_with_every_turn_is_one_configuration(actor, receiver):
    options = {"configuration": {"taskPushNotificationConfig": {"url": receiver.url}}}
    task = actor.send(taskId=actor.send("ask Well?", **options)["id"], **options)
    assert len(configs(actor, task)["configs"]) == 1
    assert states(receiver.hears("COMPLETED")) == ["WORKING", "INPUT_REQUIRED", "WORKING", "COMPLETED"]


def test_one_that_is_set_later_gets_what_follows_until_it_is_deleted(actor, new_receiver):
    task, kept, deleted = actor.send("say before; ask Well?"), new_receiver(), new_receiver()
    create(actor, task, kept.url)
    delete(actor, create(actor, task, deleted.url))
    actor.send("say after", taskId=task["id"])
    assert (streamed(kept.hears("COMPLETED")), deleted.posts) == ("after", [])


def test_failures_are_retried_with_back_off_and_delay_nothing(actor, new_receiver):
    flaky, silent = new_receiver(503, 503, 200), new_receiver(SILENCE)
    task = actor.send("ask Well?")
    for receiver in (silent, flaky):
        create(actor, task, receiver.url)
    assert text(actor.send(taskId=task["id"])) == "hi"
    assert states(flaky.hears("COMPLETED")) == ["WORKING", "COMPLETED"]
    first, second, third, *_ = flaky.posts
    assert first.body == second.body == third.body
    assert (second.at - first.at >= 0.45, third.at - second.at >= 0.95) == (True, True)
    assert len(silent.posts) == 1


def test_a_redirect_is_not_followed_and_that_event_is_given_up(actor, new_receiver):
    moved = new_receiver(307, 302, 308, 200)
    hooked(actor, "say hi", moved.url)
    assert states(moved.hears("COMPLETED")) == ["COMPLETED"]
    assert {post.path for post in moved.posts} == {"/"}


def test_a_mended_configuration_takes_over_what_is_waiting(actor, new_receiver):
    broken, mended = new_receiver(503), new_receiver()
    task = hooked(actor, "say hi", broken.url, id="c")
    until(lambda: broken.posts)
    create(actor, task, mended.url, id="c")
    events = mended.hears("COMPLETED")
    assert (states(events), streamed(events)) == (["WORKING", "COMPLETED"], "hi")


def test_deleting_one_that_hangs_holds_up_no_other(actor, new_receiver):
    silent, prompt = new_receiver(SILENCE), new_receiver()
    task = hooked(actor, "say hi", silent.url, id="c")
    until(lambda: silent.posts)
    delete(actor, {"taskId": task["id"], "id": "c"})
    hooked(actor, "say hi", prompt.url)
    prompt.hears("COMPLETED", timeout=10)  # the first is given 15 s to answer


def test_tls_verifies_the_name_while_the_checked_address_is_dialled(start_hub, new_receiver, tmp_path):
    pem = tmp_path / "localhost.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    options = ["-addext", "subjectAltName=DNS:localhost", "-keyout", pem, "-out", pem]
    subprocess.run([need("openssl"), *make.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    receiver = new_receiver(tls=tls)
    actor = Caller(start_hub(AGENTS, env={"SSL_CERT_FILE": str(pem)}), "actor")
    hooked(actor, "say hi", f"{receiver.url}/not-its-name")
    hooked(actor, "say hi", f"https://localhost:{receiver.server_port}/")
    receiver.hears("COMPLETED")
    assert {(post.path, post.headers["Host"]) for post in receiver.posts} == {
        ("/", f"localhost:{receiver.server_port}")
    }


def test_it_may_point_at_the_callers_own_address_but_not_at_a_neighbour(caller, new_receiver):
    receiver = new_receiver(address="127.0.0.2")
    with refused("INVALID_PARAMS", "configuration.taskPushNotificationConfig.url") as caught:
        hooked(caller, "say hi", receiver.url)
    assert "webhook_networks" in str(caught.value)
    assert caller.list()["totalSize"] == 0
    assert state(hooked(caller.other(source="127.0.0.2"), "say hi", receiver.url)) == "COMPLETED"
    receiver.hears("COMPLETED")


def test_a_malformed_configuration_is_refused(actor, receiver):
    task, place = actor.send(), receiver.url.removeprefix("http://")
    forms = ("", place, f"ftp://{place}", f"http://me@{place}", f"http://:key@{place}", f"http://{place}/a b")
    for url in (*forms, "http://", "http://[", f"http://{place}0000", f"http://{place}/{'x' * 2048}"):
        with refused("INVALID_PARAMS", "url"):
            create(actor, task, url)
    with refused("INVALID_PARAMS", "token"):
        create(actor, task, receiver.url, token="a\r\nCookie: b")
    with refused("INVALID_PARAMS", "authentication"):
        create(actor, task, receiver.url, authentication={"scheme": "Bearer", "credentials": "a\nb"})


# The rule itself. Nothing here is resolved or dialled.

NOT_PUBLIC = """
    127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 198.18.0.1 224.0.0.1 240.0.0.1
    255.255.255.255 :: ::1 fe80::1 fe80::1%lo fd00::1 fec0::1 ff0e::1 ::ffff:10.1.2.3 ::10.1.2.3
    64:ff9b::a01:203 64:ff9b:1::1 2002:a01:203::1 2001::1 not-an-address
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_what_is_not_public_may_not_be_dialled(address):
    assert not may_dial(address, "", [])
    assert not may_dial(address, "10.9.9.9", networks(["10.8.0.0/16"]))


def test_public_addresses_the_callers_own_and_the_listed_networks_may():
    for public in ("11.0.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"):
        assert may_dial(public, "", [])
    assert may_dial("::ffff:10.1.2.3", "10.1.2.3", [])
    assert may_dial("10.1.2.3", "", networks(["10.1.0.0/16"]))


def test_a_name_is_judged_by_its_addresses_each_time(monkeypatch):
    found = []

    def resolve(*_, **__):
        if not found:
            raise socket.gaierror
        return [(0, 0, 0, "", (address, 0)) for address in found]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    config = PushConfig("http://hook.invalid/")
    assert checked(config, "1.0", "127.0.0.2", []).url == config.url, "it may resolve later"
    found.append("127.0.0.3")
    with pytest.raises(InvalidParams):
        checked(config, "1.0", "127.0.0.2", [])
    found.append("127.0.0.2")
    assert addresses("hook.invalid", "127.0.0.2", []) == ["127.0.0.2"]


def test_webhooks_that_hang_on_one_path_do_not_hold_up_another_of_that_host(actor, new_receiver):
    receiver = new_receiver(*[SILENCE] * 16, 200)
    for _ in range(40):
        hooked(actor, "say hi", f"{receiver.url}/hangs")
    until(lambda: len(receiver.posts) == 16)
    hooked(actor, "say hi", f"{receiver.url}/healthy")
    until(lambda: len(receiver.posts) > 16)
    assert receiver.posts[16].path == "/healthy"
