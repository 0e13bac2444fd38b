import json
import subprocess

from tests.gateway.caller import parts
from tests.support.hubs import clean_env, need, unavailable
from tests.support.peers import INSTALLED, PEERS

SHOP, GEO = "https://example.com/ext/shop/v1", "https://example.com/ext/geo/v1"
AGENTS = f'''
from decimal import Decimal
from meshgate import Agent, agent

def report(turn):
    who = turn.caller
    return {{
        "id": who.id, "name": who.name, "groups": list(who.groups), "claims": dict(who.claims),
        "extensions": list(turn.extensions), "headers": dict(turn.headers), "session": turn.session_id,
        "metadata": dict(turn.request_metadata),
    }}

@agent(project="main")
def who(turn):
    """Says who calls: «é» 😀"""
    return report(turn)

@agent(extensions=[{{"uri": "{SHOP}", "required": True}}, {{"uri": "{GEO}", "params": {{"unit": "km"}}}}])
def shop(turn):
    return report(turn)

@agent(durable=True)
def refund(turn):
    return turn.question("Refund?", to=turn.text.split()).by.id

orders = Agent("orders", description="Typed skills.")

@orders.skill
def repay(order_id: int, amount: Decimal, note: str | None = None, share: float = 0.25) -> str:
    return "done"
'''


def told(caller, **options):
    """What the agent saw of a call."""
    return parts(caller.send(**options))[0]["data"]


def node(script, *arguments):
    """The command and the environment for a program of tests/peers."""
    if not (INSTALLED / "node_modules" / "oidc-provider").exists():
        unavailable("the JavaScript peers are not installed: run tests/peers/install.sh")
    command = [need("node"), PEERS / script, *map(str, arguments)]
    return {"args": command, "env": clean_env(NODE_PATH=str(INSTALLED / "node_modules"))}


def node_says(script, *arguments):
    done = subprocess.run(**node(script, *arguments), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
