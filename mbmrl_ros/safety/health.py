"""Monitors the motor temperatures, the motor modes and the battery."""

import math
from collections.abc import Sequence

import numpy as np

from mbmrl_ros.hardware.health import SERVO_MODE, Health

WARNING_TEMPERATURE = 70
RESUME_TEMPERATURE = 75
CRITICAL_TEMPERATURE = 80
"""Motor temperatures in °C. unitree_sdk2's default limit for a motor casing is 85 °C."""
WARNING_CHARGE = 20
RESUME_CHARGE = 15
CRITICAL_CHARGE = 10
"""Battery charges in percent. unitree_sdk2's default threshold for a low battery is 20%."""
MAX_INACTIVE_MOTORS = 1
"""One motor in protection is a joint fault, to which the controller adapts."""
DEBOUNCE_SECONDS = 0.25
"""Time for which an error must persist to be critical."""


class HealthMonitor:
    """Classifies `Health` readings into warnings and errors, with hysteresis and debouncing."""

    def __init__(self, joints: Sequence[str]) -> None:
        self._joints = list(joints)
        self.warnings: dict[str, str] = {}
        """Messages by diagnostic key, for conditions under which the robot may continue."""
        self.errors: dict[str, str] = {}
        """Messages by diagnostic key, for conditions under which it must not be driven."""
        self.is_critical = False
        """Whether there have been `errors` for `DEBOUNCE_SECONDS`."""
        self._latest_reading: Health | None = None
        self._has_battery = False
        self._has_modes = False
        self._error_start_time = math.inf

    @property
    def error(self) -> str:
        """All `errors` as one message."""
        return "; ".join(self.errors.values())

    def update(self, health: Health, now: float, is_powered: bool) -> None:
        """Evaluates one reading.

        Args:
            health: The reading.
            now: Monotonic time, in seconds.
            is_powered: Whether the motors are being driven. Otherwise all may be switched off.
        """
        self._latest_reading = health
        # A limit has hysteresis only once it was exceeded for longer than one outlier.
        latched_keys = set(self.errors) if self.is_critical else set()
        self.warnings = {}
        self.errors = {}
        self._check_temperatures(health, latched_keys)
        self._check_battery(health, latched_keys)
        self._check_modes(health, is_powered)
        self._error_start_time = min(self._error_start_time, now) if self.errors else math.inf
        self.is_critical = now - self._error_start_time >= DEBOUNCE_SECONDS

    def get_values(self) -> dict[str, float]:
        """Returns the latest reading by diagnostic key, in the units of `Health`."""
        if (health := self._latest_reading) is None:
            return {}
        values = {
            f"{name}/{joint}": value
            for name, array in (("temperature", health.temperatures), ("mode", health.modes))
            for joint, value in zip(self._joints, array.tolist(), strict=True)
        }
        if self._has_battery:
            values["battery/charge"] = health.charge
            values["battery/voltage"] = health.voltage
            values["battery/current"] = health.current
        return values

    def _check_temperatures(self, health: Health, latched_keys: set[str]) -> None:
        for index in np.flatnonzero(health.temperatures >= WARNING_TEMPERATURE).tolist():
            key = f"temperature/{self._joints[index]}"
            temperature = health.temperatures[index]
            text = f"the motor temperature of {self._joints[index]} is {temperature} °C"
            if temperature >= (RESUME_TEMPERATURE if key in latched_keys else CRITICAL_TEMPERATURE):
                self.errors[key] = f"{text}; let it cool below {RESUME_TEMPERATURE} °C"
            else:
                self.warnings[key] = f"{text} (the robot lies down at {CRITICAL_TEMPERATURE} °C)"

    def _check_battery(self, health: Health, latched_keys: set[str]) -> None:
        self._has_battery |= health.charge > 0
        if not self._has_battery or health.charge > WARNING_CHARGE:
            return
        key = "battery/charge"
        text = f"the battery charge is {health.charge}%"
        if health.charge <= (RESUME_CHARGE if key in latched_keys else CRITICAL_CHARGE):
            self.errors[key] = f"{text}; charge it above {RESUME_CHARGE}%"
        else:
            self.warnings[key] = f"{text} (the robot lies down at {CRITICAL_CHARGE}%)"

    def _check_modes(self, health: Health, is_powered: bool) -> None:
        is_active = health.modes == SERVO_MODE
        self._has_modes = bool(is_active.any()) or (self._has_modes and is_powered)
        if not self._has_modes or is_active.all():
            return
        indices = np.flatnonzero(~is_active).tolist()
        motors = ", ".join(f"{self._joints[i]} (mode {health.modes[i]})" for i in indices)
        text = f"motor protection: not in servo mode: {motors}"
        if len(indices) > MAX_INACTIVE_MOTORS:
            self.errors["mode"] = f"{text}; restart the robot once the cause is removed"
        else:
            self.warnings["mode"] = text
