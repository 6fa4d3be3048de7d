"""The part of the control panel that shows the diagnosis and the nodes' status."""

from collections.abc import Iterable
from html import escape

import viser

from mbmrl_ros.visualization.colours import FAULT_COLOUR, SECONDARY_TEXT_COLOUR, TEXT_COLOUR

STATUS_STYLE = "height: 5.5em; overflow-y: auto; padding: 0 0.9em; font-size: 0.85em"
"""The height is fixed, so that the controls below do not move under the pointer."""


class StatusDisplay:
    """Shows a headline and further lines, as plain text."""

    def __init__(self, server: viser.ViserServer) -> None:
        self._element = server.gui.add_html("")

    def show_status(self, headline: str, is_fault: bool, details: Iterable[str]) -> None:
        """Shows `headline`, in red if `is_fault`, above those `details` that are not empty."""
        colour = FAULT_COLOUR if is_fault else TEXT_COLOUR
        lines = "".join(f"<div>{escape(line)}</div>" for line in details if line)
        self._element.content = (
            f'<div role="status" style="{STATUS_STYLE}; color: {SECONDARY_TEXT_COLOUR}">'
            f'<b style="color: {colour}; font-size: 1.15em">{escape(headline)}</b>{lines}</div>'
        )
