"""meshgate's mesh, through its Python client."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from benchmarks.answers import WrongAnswer
from benchmarks.brokers.flows import Flow, members
from benchmarks.rounds import Plan
from meshgate import Hub
from meshgate.client.mesh.member import Member
from meshgate.client.mesh.received import Received
from meshgate.wire.mesh import Delivery
from tests.support.hubs import RunningHub, until


@contextlib.contextmanager
def serve(plan: Plan) -> Iterator[tuple[str, int]]:
    with RunningHub(plan.new_folder()) as hub:
        yield hub.url, hub.process.pid


def carry(url: str, flows: Sequence[Flow]) -> None:
    spread([url], flows)


def spread(urls: Sequence[str], flows: Sequence[Flow]) -> None:
    """Members join the hubs in turn."""
    joined: dict[str, Member] = {}

    def send(flow: Flow) -> None:
        for text in flow.take():
            if len(flow.recipients) > 1:
                joined[flow.sender].broadcast(text, wait=False)
            else:
                joined[flow.sender].send(flow.recipients[0], text, wait=False)

    def told(flow: Flow, outcome: Delivery) -> None:
        if outcome.status != "delivered":
            flow.fail(WrongAnswer(f"an outcome is {outcome}"))
        elif flow.acknowledged(outcome.to, 1):
            send(flow)

    def hearing(flow: Flow, name: str) -> Callable[[Received], None]:
        return lambda message: flow.arrived(name, message.text)

    on_delivery = {flow.sender: functools.partial(told, flow) for flow in flows}
    on_message = {name: hearing(flow, name) for flow in flows for name in flow.recipients}
    with contextlib.ExitStack() as stack:
        hubs = [stack.enter_context(Hub(url)) for url in urls]
        project = hubs[0].create_project(flows[0].topic).name
        for place, name in enumerate(members(flows)):
            member = hubs[place % len(hubs)].join(
                project, name, on_message=on_message.get(name), on_delivery=on_delivery.get(name)
            )
            joined[name] = stack.enter_context(member)
        for flow in flows:
            send(flow)
        for flow in flows:
            flow.wait()
        until(lambda: all(flow.fault or flow.all_arrived() for flow in flows))  # callbacks may lag a little
