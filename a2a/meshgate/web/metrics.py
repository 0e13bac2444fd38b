"""`/metrics`, for Prometheus."""

from flask import Blueprint, Response

from meshgate.web.context import access, caller, core

blueprint = Blueprint("metrics", __name__)


@blueprint.get("/metrics")
def metrics() -> Response:
    access().scoped(caller(), "metrics")

    from meshgate.control.views import exposition  # a hub that nobody scrapes never loads prometheus_client

    return Response(exposition.render(core()), content_type=exposition.CONTENT_TYPE)
