"""Only the viewer's own page, on the loopback interface, reaches its server."""

from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import patch

import pytest
from support.web_clients import TIMEOUT

from mbmrl_ros.visualization.web.server import HOST, LoopbackServer

WEBSOCKET_HEADERS = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}


@pytest.fixture(scope="module")
def server():
    server = LoopbackServer("test", port=0)
    yield server
    server.stop()


def send_request(server, headers, path="/"):
    with closing(HTTPConnection(HOST, server.get_port(), timeout=TIMEOUT)) as connection:
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response


@pytest.mark.parametrize(
    ("host", "origin", "expected_status"),
    [
        ("127.0.0.1:8080", "http://127.0.0.1:8080", 101),
        ("localhost:9000", "http://localhost:9000", 101),  # Through a tunnel from another port.
        ("localhost:8080", "http://localhost:3000", 403),
        ("localhost:8080", "https://site.example", 403),
        ("localhost:8080", "null", 403),
        ("localhost.example:8080", "http://localhost.example:8080", 403),
    ],
)
def test_websocket_accepts_only_its_own_page(server, host, origin, expected_status):
    headers = {"Host": host, "Origin": origin, **WEBSOCKET_HEADERS}
    assert send_request(server, headers).status == expected_status


def test_page_cannot_be_framed_or_given_another_server(server):
    response = send_request(server, {})
    assert response.status == 200
    assert response.headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert send_request(server, {}, "/?websocket=ws://site.example").status == 403


def test_server_is_on_loopback_and_opens_no_tunnel(server):
    with patch("viser._viser.ViserTunnel", side_effect=AssertionError):
        assert server.request_share_url() is None
    assert server.get_host() == "127.0.0.1"


def test_second_server_takes_another_port_and_prints_nothing(server, capsys):
    second_server = LoopbackServer("test", server.get_port())
    second_server.stop()
    assert second_server.url != server.url
    assert capsys.readouterr().out == ""
