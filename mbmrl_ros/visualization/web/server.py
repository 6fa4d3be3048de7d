"""A viser server that only its own page, loaded through the loopback interface, can reach."""

import io
import re
from contextlib import redirect_stdout
from functools import partial
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from mbmrl_ros.utils.errors import MbmrlError

HOST = "127.0.0.1"
DEFAULT_PORT = 8080
LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
"""The accepted `Host` headers. The port is free, because a tunnel may forward from another."""
KEEPALIVE_OPTIONS: dict[str, Any] = {"ping_interval": 1, "ping_timeout": 4, "close_timeout": 1}
"""In s. Their sum bounds the time for which a browser that is unreachable counts as connected."""


class LoopbackServer(viser.ViserServer):
    """Listens on `HOST`, refuses other origins, and has no share tunnel.

    Args:
        title: The heading of the control panel.
        port: The first port to try. While a port is in use, viser tries the next.
    """

    def __init__(self, title: str, port: int = DEFAULT_PORT) -> None:
        # viser passes no options on to websockets, so they are bound to the function that it calls.
        serve = partial(
            websockets.asyncio.server.serve, process_response=_filter_response, **KEEPALIVE_OPTIONS
        )
        with (
            patch.object(websockets.asyncio.server, "serve", side_effect=serve) as patched_serve,
            redirect_stdout(io.StringIO()),  # viser's banner.
        ):
            super().__init__(HOST, port, label=title, verbose=False)
        if not patched_serve.called:
            self.stop()
            raise MbmrlError(
                f"viser {viser.__version__} cannot be restricted to its own origin; "
                "install the version in constraints.txt"
            )
        self.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()

    @property
    def url(self) -> str:
        """The address of the page."""
        return f"http://{HOST}:{self.get_port()}"

    def request_share_url(self, verbose: bool = True) -> None:
        """Ignores a client's request for a public tunnel."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()


def _filter_response(
    connection: ServerConnection, request: Request, response: Response
) -> Response:
    """Replaces `response` with an error unless `request` is for or from this server's own page."""
    host = ",".join(request.headers.get_all("Host"))
    if not LOOPBACK_HOST_PATTERN.fullmatch(host):  # Any site can resolve its own name to `HOST`.
        reason = f"the host must be localhost or {HOST}; from another computer, use ssh -L"
    elif set(request.headers.get_all("Origin")) - {f"http://{host}"}:
        reason = "a page of another origin may not connect"
    elif "?" in request.path:  # viser's page would run scripts from a server that the query names.
        reason = "the URL must have no query"
    else:
        response.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
        return response
    return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
