"""A refused request is freed at once. The hub seldom collects garbage, so no cycle may hold it."""

import gc
import weakref

from meshgate.errors import InvalidParams
from meshgate.web.a2a.endpoints import Endpoints


class Body:
    pass


class Refusing(Endpoints):
    def __init__(self):
        pass

    def admit(self, *_):
        raise InvalidParams("message: is required.", field="message")


def test_a_refusal_leaves_nothing_for_the_collector():
    environ = {"REQUEST_METHOD": "POST", "wsgi.input": Body()}
    kept = weakref.ref(environ["wsgi.input"])
    gc.disable()
    try:
        _, _, answer = Refusing().serve(None, "", environ)
        del environ
        assert b"is required" in answer
        assert kept() is None
    finally:
        gc.enable()
