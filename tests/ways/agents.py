"""The agents that the tests reach by Chat Completions and MCP."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from meshgate import Agent, Artifact, File, InputRequired, Rejected, Reply, Turn, agent

gates = {}


@agent(project="main")
def shout(text: str) -> str:
    """Answers in capitals."""
    return text.upper()


@agent
def count(text: str, turn: Turn) -> Iterator[str]:
    turn.progress("Counting.")
    yield from (f"{number} " for number in range(int(text)))


@agent
def hang(turn):
    """Says its task's id, and goes on only when `release` is sent the same text."""
    yield f"{turn.task_id} "
    while not gates.setdefault(turn.text, threading.Event()).wait(0.02):
        if turn.cancelled.is_set():
            return
    yield "released"


@agent
def release(text: str) -> None:
    gates.setdefault(text, threading.Event()).set()


@agent
def seen(turn):
    return {
        "text": turn.text,
        "history": [[said.role, said.text, said.file_names] for said in turn.history],
        "files": [[file.name, file.media_type, file.url or file.content.hex()] for file in turn.files],
        "request": turn.request_metadata,
        "caller": turn.caller.name,
    }


@agent(versions=["0.3"])  # which is no matter to these ways in
def mixed(turn):
    yield "a"
    yield Artifact("aside", "x")
    yield "b"
    yield {"n": 1}
    yield "c"
    yield File("dot [1].png", b"\x89PNG")
    yield Reply("bye")


@agent
def moody(text: str) -> str:
    if text == "no":
        raise Rejected("Not today.")
    if text == "crash":
        raise ValueError("a secret")
    if text == "ask":
        raise InputRequired("Which one?")
    return text * 50_000 if text == "long" else f"You said {text}."


@dataclass
class Receipt:
    order_id: int
    amount: Decimal


orders = Agent("orders", description="Orders and refunds.", project="main")


@orders.skill
def refund(order_id: int, amount: Decimal, turn: Turn) -> Receipt:
    """Pays an order back."""
    if amount > 100 and turn.text != "yes":
        raise InputRequired(f"Refund {amount}?")
    return Receipt(order_id, amount)


@orders.skill
async def receipts(order_ids: list[int]) -> list[Receipt]:
    return [Receipt(order_id, Decimal(1)) for order_id in order_ids]


@orders.skill
def size(invoice: File) -> int:
    return invoice.path.stat().st_size


@orders.skill
def clash(conversation: str, taskId: int) -> str:
    return f"{conversation} {taskId}"


def price(order_id: int) -> Receipt:
    return Receipt(order_id, Decimal("9.50"))


@agent(durable=True)
async def approve(order_id: int, invoice: File, turn: Turn) -> Receipt:
    receipt = await turn.step(price, order_id)
    answer = await turn.question(f"Pay {receipt.amount} for {invoice.content.decode()}?")
    return receipt if answer.text == "yes" and invoice.content else Receipt(order_id, Decimal(0))


@agent(project="main", broadcasts=False)
def quiet(text: str) -> str:
    return "Only to you."


@agent
def compare(old: File, turn: Turn, new: File | None = None) -> list[str]:
    """Asks for the new file and then for a yes, and spoils its copy of the old one each time."""
    seen = [
        f"{one.name} {one.media_type} {one.size} {one.content[-3:].decode()}" for one in (old, new) if one
    ]
    old.path.write_text("spoilt")
    if turn.text != "yes":
        raise InputRequired("Sure?" if new else "With what?")
    return seen
