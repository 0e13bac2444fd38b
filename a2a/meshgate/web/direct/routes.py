"""The fixed paths that are served ahead of Flask. An inbound that has one of them keeps it."""

from meshgate.control.core import Core
from meshgate.web.direct.endpoint import DirectEndpoint
from meshgate.web.mcp.endpoint import McpEndpoint
from meshgate.web.openai.endpoints import CompletionsEndpoint, ModelsEndpoint
from meshgate.web.origins import Origins


class DirectRoutes:
    """Finds the endpoint for a path."""

    def __init__(self, core: Core, origins: Origins) -> None:
        self._models, mcp = ModelsEndpoint(core, origins), McpEndpoint(core, origins)
        self._by_path: dict[str, DirectEndpoint] = {
            "/v1/models": self._models,
            "/v1/chat/completions": CompletionsEndpoint(core, origins),
            "/mcp": mcp,
            "/v1/mcp": mcp,
        }

    def find(self, path: str) -> DirectEndpoint | None:
        return self._models if path.startswith("/v1/models/") else self._by_path.get(path.removesuffix("/"))
