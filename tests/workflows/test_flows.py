"""Durable flows outlive their hubs and workers, on every store. The long form is a fault trial."""

import contextlib
import subprocess

from tests.support.balancer import Balancer
from tests.support.flow_chaos import AGENTS, FlowChaos
from tests.support.hubs import MESHGATE, clean_env, until
from tests.support.servers import Redis


def noting(tmp_path):
    return {"FLOW_NOTES": str(tmp_path / "notes"), "FLOW_HOLD": "0.2"}


def chaos_on(hubs, tmp_path):
    token = hubs[0].act("token.create", name="approver", answer=True)["token"]
    return FlowChaos([hub.url for hub in hubs], tmp_path / "notes", token)


def assert_all_kinds(counts):
    assert all(counts[kind] for kind in ("steps", "children", "sleep", "wait", "question", "approve"))


def test_flows_outlive_a_crash_of_the_hub_and_of_everything(new_storage, start_hub, tmp_path):
    hub = start_hub(AGENTS, env=noting(tmp_path), storage=new_storage())
    with chaos_on([hub], tmp_path) as chaos:
        chaos.advance(15)
        hub.crash()
        chaos.advance(15)
        hub.kill()
        hub.start()
        chaos.advance(15)
    assert_all_kinds(chaos.check())


def test_flows_move_between_two_hubs_and_from_a_worker_that_drains(postgres, start_hub, tmp_path):
    with contextlib.ExitStack() as stack:
        shared = {"storage": postgres.new_database(), "redis_url": stack.enter_context(Redis()).url}
        hubs = [start_hub(**shared) for _ in range(2)]
        token = hubs[0].act("token.create", name="worker", worker=True)["token"]
        env = clean_env(MESHGATE_TOKEN=token, MESHGATE_HOME=str(tmp_path / "nowhere"), **noting(tmp_path))
        workers = []
        for order in (hubs, hubs[::-1]):
            balancer = stack.enter_context(Balancer([hub.port for hub in order]))
            command = [*MESHGATE, "worker", AGENTS, "--hub", balancer.url]
            workers.append(stack.enter_context(subprocess.Popen(command, env=env)))
            stack.callback(workers[-1].kill)
        until(lambda: all(hub.http.get(f"{hub.url}/a2a/plain/agent-card.json").ok for hub in hubs), 60)
        with chaos_on(hubs, tmp_path) as chaos:
            chaos.advance(20)
            workers[1].terminate()
            chaos.advance(10)
            hubs[0].kill()
            chaos.advance(20)
        assert_all_kinds(chaos.check())
