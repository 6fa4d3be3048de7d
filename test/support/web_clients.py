"""Clients of the web viewer: one that speaks its protocol, and Chromium.

`python -m support.web_clients KIND URL` connects one, prints a line, and stays connected until its
standard input ends.
"""

import shutil
import sys
import threading
import time
from contextlib import contextmanager, suppress

import msgspec
import viser
import zstandard
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

TIMEOUT = 120
"""Timeout (s) of each wait for the server or the page."""
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CAMERA = {
    **dict.fromkeys(("position", "look_at", "up_direction"), (0, 0, 1)),
    **dict.fromkeys(("fov", "near", "far", "image_height", "image_width"), 1),
    "wxyz": (1, 0, 0, 0),
}
PAUSE_DRAWING_SCRIPT = """
window.isDrawing = false;
for (const name of ["drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced"]) {
  const draw = WebGL2RenderingContext.prototype[name];
  WebGL2RenderingContext.prototype[name] = function (...values) {
    if (window.isDrawing) draw.apply(this, values);
  };
}
window.requestAnimationFrame = callback => setTimeout(() => callback(performance.now()), 100);
window.cancelAnimationFrame = handle => clearTimeout(handle);
"""
"""Without a GPU, drawing takes every core. So the page gets 10 frames a second, and they draw
nothing until `window.isDrawing` is set."""


class ProtocolClient:
    """Connects as viser's page does, and keeps the properties of the widgets and scene nodes."""

    def __init__(self, url):
        self._url = url.replace("http:", "ws:")
        self._origin = url
        self._elements = {}
        self._lock = threading.Lock()

    def __enter__(self):
        subprotocols = [f"viser-v{viser.__version__}"]
        self._connection_context = connect(
            self._url,
            origin=self._origin,
            subprotocols=subprotocols,
            open_timeout=TIMEOUT,
            max_size=None,
            proxy=None,
        )
        self._connection = self._connection_context.__enter__()
        self._thread = threading.Thread(target=self._receive_messages)
        self._thread.start()
        self._send_message("ViewerCameraMessage", **CAMERA)  # It then counts as a client.
        return self

    def __exit__(self, *exception):
        self._connection_context.__exit__(*exception)
        self._thread.join()

    @property
    def is_connected(self):
        return self._thread.is_alive()

    @property
    def status_html(self):
        return "".join(element["content"] for element in self.find_elements(type="GuiHtmlMessage"))

    def find_elements(self, **properties):
        """Returns copies of the widgets and scene nodes that have all of `properties`."""
        with self._lock:
            return [
                dict(element)
                for element in self._elements.values()
                if all(element.get(name) == value for name, value in properties.items())
            ]

    def get_value(self, label):
        """Returns the value of the widget with `label`, or None if there is none yet."""
        return next((widget["value"] for widget in self.find_elements(label=label)), None)

    def set_value(self, label, value):
        """Enters `value` into the widget with `label`. True presses a button."""
        (widget,) = self.find_elements(label=label)
        with self._lock:
            self._elements[widget["uuid"]]["value"] = value
        self._send_message("GuiUpdateMessage", uuid=widget["uuid"], updates={"value": value})

    def _send_message(self, message_type, **fields):
        self._connection.send(msgspec.msgpack.encode({"type": message_type, **fields}))

    def _receive_messages(self):
        with suppress(ConnectionClosed):
            for frame in self._connection:
                size = int.from_bytes(frame[8:16], "little")
                batch = msgspec.msgpack.decode(zstandard.decompress(frame[16 : 16 + size]))
                with self._lock:
                    for message in batch["messages"]:
                        self._apply_message(message)

    def _apply_message(self, message):
        key = message.get("uuid") or message.get("name")
        if "props" in message:
            self._elements[key] = message | message["props"]
        elif "Remove" in message["type"]:
            self._elements.pop(key, None)
        elif key in self._elements:
            del message["type"]
            self._elements[key] |= message.get("updates", message)


def wait_until(condition):
    """Polls until `condition()` is truthy, and returns that value. Fails after `TIMEOUT`."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@contextmanager
def open_page(url, width=700, height=500):
    """Opens `url` in headless Chromium, and yields Playwright's page once it shows a status."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(1000 * TIMEOUT)
        page.add_init_script(PAUSE_DRAWING_SCRIPT)
        page.goto(url)
        page.get_by_role("status").wait_for()
        yield page
        browser.close()


def hold_connection(kind, url):
    """Stays connected until standard input ends, and fails unless it saw a running controller."""
    with (open_page if kind == "chromium" else ProtocolClient)(url) as client:
        print("connected", flush=True)
        sys.stdin.read()
        if kind == "chromium":
            client.get_by_role("status").get_by_text("waiting for the").wait_for(state="detached")
        else:
            assert client.is_connected and client.find_elements(name="/world/plan", visible=True)


if __name__ == "__main__":
    hold_connection(*sys.argv[1:])
