"""The plant with a clock, a task, sensor noise, command delay and message loss."""

import math
from collections import deque

import numpy as np

from mbmrl_ros.config.groups import Simulation
from mbmrl_ros.robot.description import EPISODE_GAP_NS, Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.faults import Schedule, make_evaluation_schedule
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.tasks import load_task, parse_command


class Simulator:
    """Simulates the robot as a controller observes it. Call `reset` first.

    Args:
        robot: The robot's description.
        settings: The task, the sensor and network imperfections, and the default fault schedule.
        schedule: A fault schedule that replaces the one in `settings`.

    Attributes:
        cmd_vel: (3,) the commanded forward and left velocity in m/s, and yaw rate in rad/s.
        clock: The simulation time in ns. It is monotonic across episodes.
        latest_setpoint: The last setpoint that was sent and not lost.
        active_setpoint: The setpoint of the last step, before the plant's own `latency`.
        positions: (coordinates,) the true centred positions.
        travel: (TRAVEL_SIZE,) the mean travel velocity of the last step, in m/s and rad/s.
    """

    def __init__(
        self, robot: Robot, settings: Simulation, schedule: Schedule | None = None
    ) -> None:
        self.robot = robot
        self.settings = settings
        self.plant = Plant(robot)
        self.task = load_task(settings.task, robot, self.plant.kinematics)
        self.schedule = schedule or make_evaluation_schedule(settings, robot)
        self.plant.fault_validator.validate_schedule(self.schedule)
        self.cmd_vel = parse_command(settings.cmd_vel)
        self.clock = 0

    def reset(self, seed: int, initial_state: np.ndarray | None = None) -> None:
        """Starts an episode.

        Args:
            seed: Seeds the initial pose, the bumps, the plant's errors, the noise and the losses.
            initial_state: (layout.size,) a measured state, whose horizontal position is relative
                to the nominal pose. By default, the nominal pose plus noise.
        """
        robot = self.robot
        self.plant.reset(np.random.default_rng(seed), self.schedule)
        if initial_state is not None:
            horizontal = slice(1 if robot.base else 2)
            initial_state = initial_state.copy()
            initial_state[horizontal] += self.plant.origin[horizontal]
            self.plant.set_state(initial_state)
        self.clock += EPISODE_GAP_NS
        self._rng = np.random.default_rng([seed, 1])
        self.active_setpoint = robot.drive.to_setpoint(np.zeros(len(robot.joints)))
        self.latest_setpoint = self.active_setpoint
        # In real time, the step after a state starts before that state's command can arrive.
        delay_steps = self.settings.delay + (self.settings.mode != "lockstep")
        self._delay_queue = deque([self.latest_setpoint] * delay_steps)
        self._travel_position, self.positions = self._compute_positions()

    @property
    def fallen(self) -> bool:
        """Whether the robot meets any of the `fall` conditions in its robot file."""
        has_trunk_contact = self.robot.fall["trunk"] and self.plant.has_trunk_contact()
        return bool(has_trunk_contact or not self.task.compute_fall_margin(self.positions))

    def read_sensors(self) -> np.ndarray | None:
        """Returns the measured state (layout.size,), or None if its message is lost.

        With `senses: imu`, the base's position and linear velocity are zero, and its tilts are
        relative to gravity.
        """
        robot = self.robot
        plant = self.plant
        layout = robot.layout
        is_imu_only = robot.senses == "imu"
        state = plant.filtered_state
        state[layout.angles], state[layout.rates] = plant.actuators.read_encoders(
            state[layout.angles], state[layout.rates]
        )
        positions, velocities = robot.to_centred(state, -plant.slope_tilt if is_imu_only else None)
        plant.imu_errors.add_errors(positions, velocities, plant.faults)
        if self.settings.noise:
            for values, std in zip((positions, velocities), robot.sensor_noise, strict=True):
                values += self.settings.noise * std * self._rng.standard_normal(len(values))
        if is_imu_only:
            positions[robot.body.translation_indices] = 0
            velocities[robot.body.translation_indices] = 0
        return None if self._sample_message_loss() else robot.to_measured(positions, velocities)

    def set_setpoint(self, setpoint: Setpoint) -> None:
        """Sends `setpoint` to the motors. It acts after the delay, unless its message is lost."""
        if not self._sample_message_loss():
            self.latest_setpoint = setpoint

    def step(self) -> float:
        """Advances one control period, and returns the reward."""
        robot = self.robot
        body = robot.body
        self._delay_queue.append(self.latest_setpoint)
        self.clock += robot.period
        self.active_setpoint = self._delay_queue.popleft()
        self.plant.step(self.active_setpoint)

        previous_position = self._travel_position
        self._travel_position, self.positions = self._compute_positions()
        displacement = self._travel_position - previous_position
        yaw_index = body.HEADING_INDEX
        if yaw_index is not None:
            displacement[yaw_index] = math.remainder(displacement[yaw_index], math.tau)
        self.travel = body.compute_level_rotation(self.positions) @ displacement / robot.dt
        command = self.task.limit_command(self.cmd_vel)
        return float(self.task.reward(self.positions, self.travel, self.plant.applied, command))

    def _compute_positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the travel position (TRAVEL_SIZE,) and the centred positions (coordinates,).

        A planar robot's travel position is that of its centre of mass.
        """
        positions = self.robot.to_centred(self.plant.state)[0]
        reference = self.plant.centre_of_mass if self.robot.base else positions
        return reference[self.robot.body.travel], positions

    def _sample_message_loss(self) -> bool:
        return self.settings.loss > 0 and self._rng.random() < self.settings.loss
