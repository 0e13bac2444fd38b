"""An order that asks two agents, waits for approval and pays once, whatever restarts in between.

meshgate token create finance --answer
meshgate serve examples/purchase.py
meshgate call purchase '{"item": "laptop", "price": 1200}'
meshgate questions             # in another terminal, with MESHGATE_TOKEN set to that token
meshgate answer ID yes
"""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from meshgate import Rejected, Turn, agent
from meshgate.errors import Timeout

STOCK = {"laptop", "monitor", "cable"}


@dataclass
class Receipt:
    number: str
    amount: Decimal


@agent(publish=False)
def stock(item: str, count: int) -> bool:
    """Says whether the warehouse has so many."""
    return item in STOCK and count <= 10


@agent(publish=False)
def risk(amount: Decimal) -> float:
    """Scores a payment, from 0 to 1."""
    return min(float(amount) / 1000, 1)


def pay(turn: Turn, amount: Decimal) -> Receipt:
    """Stands in for a payment service. A real one takes `step_id` as its idempotency key."""
    return Receipt(turn.step_id[:8], amount)


@agent(durable=True)
def purchase(item: str, price: Decimal, turn: Turn, count: int = 1) -> str:
    """Buys something. Anything costly waits for the finance team."""
    amount = price * count
    in_stock = turn.start("stock", data={"item": item, "count": count})
    score = turn.start("risk", data={"amount": amount})
    if not in_stock.result().data[0]:
        raise Rejected(f"We do not have {count} of {item!r}.")
    if score.result().data[0] > 0.5:
        question = f"May {turn.caller.name} buy {count} of {item!r}, for {amount}?"
        try:
            answer = turn.question(question, to=["finance"], timeout=timedelta(days=3))
        except Timeout:
            raise Rejected("Nobody approved it within three days.") from None
        if answer.text.strip().lower() != "yes":
            raise Rejected(f"{answer.by.name} said: {answer.text}")
    receipt: Receipt = turn.step(pay, turn, amount, retries=3)
    return f"Paid {receipt.amount}. The receipt is {receipt.number}."
