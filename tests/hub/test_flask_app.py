"""`wsgi:app` is a Flask application, which people extend in Flask's usual ways."""

import sys

from tests.support.hubs import ROOT, message

MINE = """
from flask import Blueprint, Flask
from meshgate.wsgi import app

assert isinstance(app, Flask)
mine = Blueprint("mine", __name__)
mine.add_url_rule("/mine", "mine", lambda: "my page")
app.register_blueprint(mine)
inner = app.wsgi_app


def stamped(environ, start):
    return inner(environ, lambda status, headers: start(status, [*headers, ("X-Mine", "yes")]))


app.wsgi_app = stamped
"""


def test_a_blueprint_is_served_and_a_middleware_sees_a2a(start_hub, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    command = [sys.executable, "-m", "gunicorn", "-c", "python:meshgate.server.config", "mine:app"]
    hub = start_hub(ROOT / "examples/hello.py", command=command, cwd=tmp_path)
    assert hub.http.get(f"{hub.url}/mine").text == "my page"
    answer = hub.http.post(f"{hub.url}/a2a/shout/message:send", json={"message": message("hi")})
    assert answer.json()["task"]["artifacts"][0]["parts"] == [{"text": "HI"}]
    assert answer.headers["X-Mine"] == "yes"
