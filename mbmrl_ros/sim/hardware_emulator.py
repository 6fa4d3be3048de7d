"""The simulator as the ROS nodes use it: with an accelerometer and a start-up phase."""

import mujoco
import numpy as np

from mbmrl_ros.config.groups import Safety
from mbmrl_ros.robot.safe_command import make_damping_setpoint
from mbmrl_ros.sim.simulator import Simulator

ACCELEROMETER_NOISE_STD = 0.2
"""The standard deviation of the accelerometer's noise at `noise:=1`, in m/s²."""
HARNESS_HEIGHT = 0.02
"""The height of a biped's soles in its harness, as a fraction of its radius."""


class HardwareEmulator(Simulator):
    """A `Simulator` that emulates a real robot's start-up and accelerometer.

    In hardware mode, a PD robot starts with a damping setpoint, so it sinks to the floor. A biped
    hangs in a harness instead, just above the floor, until it gets the gait's gains.

    Attributes:
        is_schedule_paused: While true, the physics advances but the fault schedule does not. It
            is set while the guard stands the robot up.
    """

    is_schedule_paused = False

    def reset(self, seed: int, initial_state: np.ndarray | None = None) -> None:
        super().reset(seed, initial_state)
        self._accelerometer_rng = np.random.default_rng([seed, 3])
        self._last_read_time = self.plant.data.time
        self._last_read_velocity = self.plant.data.qvel[:3].copy()
        self._is_in_harness = False
        if self.robot.pd and self.settings.mode == "hardware":
            if self.robot.is_biped:
                self._is_in_harness = True
                self.plant.set_harness_height(HARNESS_HEIGHT * self.plant.kinematics.radius)
            stance = self.robot.stance_angles
            self.latest_setpoint = make_damping_setpoint(self.robot, Safety(), stance)

    def step(self) -> float:
        if self._is_in_harness and np.allclose(
            self.latest_setpoint.kp, list(self.robot.pd["kp"].values())
        ):
            self._is_in_harness = False
            self.plant.set_harness_height(0)
        reward = super().step()
        if self.is_schedule_paused:
            # Step 0's faults are already active, and a push among them must not repeat.
            self.plant.schedule = {step: faults for step, faults in self.schedule.items() if step}
            self.plant.steps = 0
        return reward

    def read_accelerometer(self) -> np.ndarray | None:
        """Measures the mean specific force, acceleration minus gravity, since the last call.

        Returns:
            (3,) in the base frame, in m/s²; None unless the robot has `senses: imu`.
        """
        if self.robot.senses != "imu":
            return None
        data = self.plant.data
        elapsed = max(data.time - self._last_read_time, self.robot.dt)
        acceleration = (data.qvel[:3] - self._last_read_velocity) / elapsed
        self._last_read_time = data.time
        self._last_read_velocity = data.qvel[:3].copy()

        world_to_base = data.qpos[3:7] * (1, -1, -1, -1)
        reading = np.empty(3)
        mujoco.mju_rotVecQuat(reading, acceleration - self.plant.model.opt.gravity, world_to_base)
        reading -= np.cross([*self.plant.imu_errors.get_tilt(self.plant.faults), 0], reading)
        noise_std = ACCELEROMETER_NOISE_STD * self.settings.noise
        return reading + noise_std * self._accelerometer_rng.standard_normal(3)
