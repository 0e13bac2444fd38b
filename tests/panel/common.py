"""What the panel's tests share: agents, and a browser tab that keeps what its console says."""

import json

from playwright.sync_api import expect

from meshgate import __version__
from tests.support.git import git
from tests.support.hubs import until

MARKUP = '<img src=x onerror="document.title=1">\'"</textarea>'

AGENTS = '''
import os
from meshgate import InputRequired, agent

@agent(project="main", skills=["chat", "sum"])
def helper(turn):
    """Helps."""
    if turn.text == "ask":
        raise InputRequired("Which one?")
    if turn.text == "crash":
        raise ValueError("only for the operator")
    yield f"{turn.skill} heard "
    while turn.text.startswith("/") and not os.path.exists(turn.text) and not turn.cancelled.wait(0.01):
        pass
    yield turn.text
'''

MORE_AGENTS = '''
import logging
from dataclasses import dataclass
from datetime import date
from typing import Literal
from meshgate import Agent, File, Rejected

@dataclass
class Line:
    sku: str
    count: int

orders = Agent("orders", description="Orders and refunds.")

@orders.skill
def refund(order_id: int, why: str, how: Literal["card", "cash"], lines: list[Line], rush: bool = False):
    """Pays an order back."""
    return f"{order_id} {why} {how} {lines[0].sku} {rush}"

@orders.skill
def attach(day: date, scan: File):
    return f"{day} {scan.name}"

@agent(durable=True)
def approve(turn):
    logging.getLogger("shop").warning("checking %s", turn.text)
    turn.step(price, 3)
    turn.start("check", turn.text).result()
    answer = turn.question(f"Pay {turn.text}?", to=["group:finance"])
    return f"{answer.by.name} said {answer.text}"

def price(count):
    return count * 7

@agent
def check(turn):
    logging.getLogger("shop").warning("looks fine")
    return "ok"

@agent
def wordy(turn):
    if turn.text == "no":
        raise Rejected("Not that.")
    turn.progress("p" * 600 + " end of progress")
    return "w" * 30_000 + " end of answer"

@agent(schedule="0 8 1 1 *", timezone="Europe/Berlin")
def digest(turn):
    return "done"
'''

expect.set_options(timeout=20_000)


def installed_from(folder):
    """An environment in which the update check asks a new git repository, `folder/source`, and no other."""
    git("init", source := folder / "source")
    git("-C", source, "commit", "--allow-empty", "-m", "First")
    (record := folder / f"meshgate-{__version__}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: meshgate\nVersion: {__version__}\n")
    (record / "direct_url.json").write_text(json.dumps({"url": source.as_uri(), "vcs_info": {"vcs": "git"}}))
    return {"PYTHONPATH": str(folder)}


class Tab:
    """A Playwright page, with a few words for the panel."""

    def __init__(self, page):
        self.page, self.errors, self.requests, self.sockets = page, [], [], []
        page.on("console", lambda said: said.type in ("error", "warning") and self.errors.append(said.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.sockets.append(socket.url))

    def __getattr__(self, name):
        return getattr(self.page, name)

    def sign_in(self, hub, url=None):
        self.base = f"{url or hub.url}/panel/"
        self.page.goto(hub.panel_link(url))
        expect(self.locator("h1")).to_have_text("Mesh")
        return self

    def open(self, path):
        self.page.goto(self.base + path)
        expect(self.locator("h1")).to_be_visible()

    def follow(self, path):
        """As a link in the page would, which costs much less than loading it anew."""
        self.evaluate("(path) => import('./static/page.js').then((page) => page.go(path))", path)
        expect(self.page).to_have_url(self.base + path)
        expect(self.locator("#offline")).to_be_hidden()

    def press(self, label, within="main"):
        scope = self.locator(within) if isinstance(within, str) else within
        scope.get_by_role("button", name=label, exact=True).or_(
            scope.get_by_role("link", name=label, exact=True)
        ).click()

    def confirm(self, label, within="main"):
        self.press(label, within)
        self.press(label, "#confirm")

    def submit(self, form, **fields):
        expect(self.locator("form[aria-busy]")).to_have_count(0)
        for name, value in fields.items():
            self.field(form, name).fill(value)
        self.locator(f"{form} button:not([type=button])").click()

    def field(self, form, name):
        return self.locator(f"{form} [name={name}]")

    def refused(self, form, name, words):
        expect(self.locator(f"{form} .refusal")).to_contain_text(words)
        expect(self.field(form, name)).to_have_attribute("aria-invalid", "true")
        expect(self.field(form, name)).to_be_focused()

    def card(self, name):
        return self.get_by_role("article", name=name, exact=True)

    def row(self, key):
        return self.locator(f'main [data-key="{key}"]:is(li, tr)')

    def shows(self, selector, words):
        expect(self.locator(selector)).to_contain_text(words)

    def forgive(self, words):
        """A browser logs each request that fails, and this test gives cause for some."""
        self.errors[:] = [error for error in self.errors if words not in error]

    def search(self, text):
        self.locator("#search input").fill(text)
        self.keyboard.press("Enter")

    def refresh(self):
        """What the page does by itself every two seconds. Returns once it is shown."""
        self.evaluate("import('./static/page.js').then((page) => page.refresh())")

    def hold_answers(self):
        """The hub carries out each action at once, but its answer waits in the list that this returns."""
        held = []
        self.page.route("**/act", lambda route: held.append((route, route.fetch())))
        return held

    def until(self, check):
        """Playwright hears of requests only while it is waiting."""
        until(lambda: self.wait_for_timeout(10) or check())


def bearer(hub, name, **grant):
    return {"Authorization": f"Bearer {hub.act('token.create', name=name, **grant)['token']}"}


def read(hub, name, **query):
    return hub.http.get(f"{hub.url}/a2a/api/{name}", params=query, headers=hub.admin, timeout=30).json()
