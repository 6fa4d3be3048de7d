"""The part of the control panel that drives a simulation, sets k and injects faults."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import viser

VELOCITY_LABELS = ("forward (m/s)", "left (m/s)", "turn (rad/s)")
VELOCITY_STEP = 0.05
"""In m/s or rad/s."""
K_STEP = 0.005


class Simulation(Protocol):
    """What the controls read and change.

    Attributes:
        k: The controller's setting: a number from 0 to 1, or "auto".
        fault_kinds: The kind of fault by joint name, for every joint.
        follows_cmd_vel: Whether the robot follows `send_velocity`.
    """

    @property
    def k(self) -> float | str: ...
    @property
    def fault_kinds(self) -> Mapping[str, str]: ...
    @property
    def follows_cmd_vel(self) -> bool: ...
    def send_velocity(self, velocity: np.ndarray) -> None: ...
    def set_k(self, k: float | str) -> None: ...
    def set_fault(self, joint: str, kind: str) -> None: ...
    def reset_episode(self) -> None: ...


class Controls:
    """Widgets that all browsers share. Only `synchronize` calls the simulation, in its thread.

    Args:
        server: The server whose panel gets the widgets.
        simulation: See `Simulation`.
        velocity_ranges: (2, 1 or 3) the minimum and maximum `cmd_vel`, in m/s and rad/s.
        kinds: The kinds of fault that a user can select, beginning with the healthy state.
    """

    def __init__(
        self,
        server: viser.ViserServer,
        simulation: Simulation,
        velocity_ranges: np.ndarray,
        kinds: Sequence[str],
    ) -> None:
        self._server = server
        self._simulation = simulation
        self._kinds = tuple(kinds)
        self._client_ids: set[int] = set()
        self._pending_actions: deque[Callable[[], None]] = deque()
        self._shown_k: float | str | None = None
        self._shown_kinds: dict[str, str] = {}
        gui = server.gui

        self._add_button("Reset the episode", self._reset_episode)
        self._drive_folder = gui.add_folder("Drive", visible=False)
        with self._drive_folder:
            self._velocity_sliders = {
                axis: self._add_velocity_slider(VELOCITY_LABELS[axis], *limits)
                for axis, limits in enumerate(velocity_ranges.T.tolist())
                if any(limits)
            }
            self._add_button("Stop", self._stop_driving)
        with gui.add_folder("Adaptation"):
            self._auto_k_checkbox = gui.add_checkbox("automatic k", True)
            self._k_slider = gui.add_slider("k", 0.0, 1.0, K_STEP, 0.0, marks=())
        self._auto_k_checkbox.on_update(self._defer_action(self._on_auto_k))
        self._k_slider.on_update(self._defer_action(self._on_k))
        with gui.add_folder("Faults"):
            self._fault_dropdowns = {
                joint: gui.add_dropdown(joint, self._kinds) for joint in simulation.fault_kinds
            }
            self._add_button("Repair all joints", self._repair_joints)
        for joint, dropdown in self._fault_dropdowns.items():
            dropdown.on_update(self._defer_action(partial(self._on_fault, joint)))

    def synchronize(self) -> None:
        """Applies the users' input, and shows the simulation's state. Call it for each frame."""
        simulation = self._simulation
        while self._pending_actions:
            self._pending_actions.popleft()()
        client_ids = set(self._server.get_clients())
        if self._client_ids - client_ids or not client_ids:
            self._stop_driving()
        self._client_ids = client_ids

        can_drive = simulation.follows_cmd_vel and bool(self._velocity_sliders)
        self._drive_folder.visible = can_drive
        if can_drive:
            velocity = np.zeros(3)
            for axis, slider in self._velocity_sliders.items():
                velocity[axis] = slider.value
            simulation.send_velocity(velocity)

        # A widget is written only on a change, so that input which is still queued stays visible.
        if (k := simulation.k) != self._shown_k:
            self._shown_k = k
            _set_value(self._auto_k_checkbox, isinstance(k, str))
            if not isinstance(k, str):
                _set_value(self._k_slider, k)
        for joint, kind in simulation.fault_kinds.items():
            if kind != self._shown_kinds.get(joint):
                self._shown_kinds[joint] = kind
                dropdown = self._fault_dropdowns[joint]
                dropdown.options = tuple(dict.fromkeys([*self._kinds, kind]))
                _set_value(dropdown, kind)

    def _add_velocity_slider(
        self, label: str, minimum: float, maximum: float
    ) -> viser.GuiSliderHandle[float]:
        """Adds a slider whose limits are rounded outwards, so that 0 is one of its steps."""
        low = round(VELOCITY_STEP * math.floor(round(min(minimum, 0) / VELOCITY_STEP, 6)), 6)
        high = round(VELOCITY_STEP * math.ceil(round(max(maximum, 0) / VELOCITY_STEP, 6)), 6)
        marks = tuple(dict.fromkeys([low, 0.0, high]))
        return self._server.gui.add_slider(label, low, high, VELOCITY_STEP, 0.0, marks=marks)

    def _add_button(self, label: str, action: Callable[[], None]) -> None:
        self._server.gui.add_button(label).on_click(self._defer_action(lambda _: action()))

    def _defer_action(self, action: Callable[[Any], None]) -> Callable[[viser.GuiEvent], Any]:
        """Returns a callback that queues `action` with the value that a user has entered."""

        # A coroutine runs in the order of the events, whereas a function runs in a thread pool.
        async def queue_action(event: viser.GuiEvent) -> None:
            if event.client:
                self._pending_actions.append(partial(action, event.target.value))

        return queue_action

    def _stop_driving(self) -> None:
        for slider in self._velocity_sliders.values():
            _set_value(slider, 0.0)

    def _reset_episode(self) -> None:
        self._stop_driving()
        self._simulation.reset_episode()

    def _repair_joints(self) -> None:
        for joint, kind in self._simulation.fault_kinds.items():
            if kind != self._kinds[0]:
                self._simulation.set_fault(joint, self._kinds[0])

    def _on_auto_k(self, is_auto: bool) -> None:
        self._on_k("auto" if is_auto else self._k_slider.value)

    def _on_k(self, k: float | str) -> None:
        self._shown_k = None
        self._simulation.set_k(k)

    def _on_fault(self, joint: str, kind: str) -> None:
        self._shown_kinds[joint] = kind  # Writing it back could replace the user's next input.
        if kind in self._kinds:
            self._simulation.set_fault(joint, kind)


def _set_value(widget: Any, value: object) -> None:
    """Assigns `widget.value`, which mypy reads as read-only from viser's annotations."""
    widget.value = value
