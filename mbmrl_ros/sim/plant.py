"""The plant: the robot's MuJoCo physics, with fault injection."""

import math

import mujoco
import numpy as np

from mbmrl_ros.robot.bases.floating import quaternion_to_euler
from mbmrl_ros.robot.collision import find_terrain_geoms, get_static_mask
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.faults import (
    Faults,
    Schedule,
    filter_active_faults,
    get_fault_value,
    get_joint_fault_values,
)
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import load_model
from mbmrl_ros.robot.stairs import STAIRS_KEYS, Stairs
from mbmrl_ros.robot.state import State
from mbmrl_ros.sim.actuators import Actuators
from mbmrl_ros.sim.fault_validation import FaultValidator, count_substeps
from mbmrl_ros.sim.ground import Ground, add_ground_geoms
from mbmrl_ros.sim.imu import ImuErrors
from mbmrl_ros.sim.initial_pose import InitialPose, sample_overturned_pose
from mbmrl_ros.sim.model_faults import ModelFaults
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import SimulationError

LOCK_SOLVER_PARAMETERS = {"solref": (0.005, 1), "solimp": (0.99, 0.999, 0.001, 0.5, 2)}
"""Makes a joint lock's equality constraint as stiff as MuJoCo allows."""
MAX_STABLE_VELOCITY = 1e3
"""A generalized velocity of at least this, in rad/s or m/s, means the simulation has diverged."""


class Plant:
    """Simulates the robot in MuJoCo under a fault schedule.

    Attributes:
        origin: (nq,) the measured positions of the initial pose, without noise.
        schedule: The episode's fault schedule.
        steps: The number of steps since the last reset, which indexes `schedule`.
        faults: The active faults.
        strength: (joints,) the fraction of its commanded torque that each motor delivered in the
            last step.
        applied: (joints,) the mean torques of the last step, as fractions of their limits.
        push_velocity: The velocity impulse at the start of the last step, in m/s.
    """

    def __init__(self, robot: Robot) -> None:
        kinematics = Kinematics(robot)
        self.robot = robot
        self.kinematics = kinematics
        self._initial_pose = InitialPose(kinematics)
        self.origin = self._initial_pose.nominal[kinematics.qpos]
        self.fault_validator = FaultValidator(kinematics, self._initial_pose.ground_height)
        self.model = load_model(robot, self._add_fault_elements)
        self.data = mujoco.MjData(self.model)
        self.ground = Ground(self.model, self.data, kinematics)
        self._model_faults = ModelFaults(self.model, kinematics)
        joint_count = len(robot.joints)
        self._joint_qpos = kinematics.qpos[-joint_count:]
        self._joint_dofs = kinematics.dofs[-joint_count:]
        self._height_index = 1 if robot.base else 2
        self._height_qpos = kinematics.qpos[self._height_index]
        self._min_height = -2 * kinematics.radius
        self._static_mask = get_static_mask(self.model)
        self._can_trunk_collide = bool(find_terrain_geoms(self.model, kinematics.trunk_geoms).size)
        # Equality constraint ids, in the order of `_add_fault_elements`.
        self._weld_id = self.model.neq - joint_count - 1
        self._lock_ids = slice(self._weld_id + 1, None)
        self.reset(np.random.default_rng(0), {})

    @property
    def state(self) -> np.ndarray:
        """(layout.size,) the true state in the measured layout, relative to the floor."""
        positions = self.data.qpos[self.kinematics.qpos]
        velocities = self.data.qvel[self.kinematics.dofs]
        if not self.robot.base:
            velocities[:3] = self._compute_base_rotation().T @ velocities[:3]
        positions[self._height_index] -= self.ground.mean_height
        return np.concatenate([positions, velocities])

    @property
    def filtered_state(self) -> np.ndarray:
        """(layout.size,) `state`, with the joint rates that the encoders' filter outputs."""
        state = self.state
        state[self.robot.layout.rates] += self.actuators.filter_errors
        return state

    @property
    def centre_of_mass(self) -> np.ndarray:
        """(3,) the fault-free robot's centre of mass in the pose of `state`, in m."""
        return self.kinematics.compute_centre_of_mass(self.state)

    @property
    def slope_tilt(self) -> np.ndarray:
        """(tilts,) the value of `State.lean` in rad. A slope rotates gravity, not the floor."""
        if self.robot.base or not self._is_gravity_tilted:
            return np.zeros(len(self.robot.body.TILT_AXES))
        up_x, up_y, up_z = -self.model.opt.gravity @ self._compute_base_rotation()
        gravity_roll = math.atan2(up_y, up_z)
        gravity_pitch = math.atan2(-up_x, math.hypot(up_y, up_z))
        floor_tilts = quaternion_to_euler(self.data.qpos[3:7])[:2]
        return np.subtract((gravity_roll, gravity_pitch), floor_tilts)

    def get_centred_state(self) -> State:
        """Returns `filtered_state`, with slope tilt and ground heights, as a batch of one."""
        kinematics = self.kinematics
        state = self.filtered_state
        centred = kinematics.to_centred(state)._replace(lean=as_float32(self.slope_tilt)[None])
        if not (self.ground.is_uneven or self.ground.bump_height):
            return centred
        contact_points = kinematics.compute_contact_points(kinematics.forward_kinematics(state))
        contact_xy = np.array([point[:2] for point, _ in contact_points])
        ground = self.ground.get_heights(contact_xy) + self.ground.terrain_offsets
        return centred._replace(ground=as_float32(ground)[None])

    def has_trunk_contact(self) -> bool:
        """Whether the trunk touched the floor in the last step.

        A trunk that cannot collide with the floor is tested by its height.
        """
        kinematics = self.kinematics
        if not self._can_trunk_collide:
            data = kinematics.forward_kinematics(self.data.qpos[kinematics.qpos])
            hulls = (kinematics.compute_hull(data, geom) for geom in kinematics.trunk_geoms)
            heights = [centres[:, 2].min() - radius for centres, radius in hulls]
            lowest_height = min([data.xpos[kinematics.trunk, 2], *heights])
            return bool(lowest_height <= self.ground.mean_height)
        contact_geoms = self.data.contact.geom
        is_trunk = self.model.body_weldid[self.model.geom_bodyid[contact_geoms]] == kinematics.trunk
        return bool((is_trunk.any(1) & self._static_mask[contact_geoms].any(1)).any())

    def reset(self, rng: np.random.Generator, schedule: Schedule) -> None:
        """Starts an episode under `schedule`, with no faults and a random initial pose."""
        robot = self.robot
        self.fault_validator.validate_schedule(schedule)
        mujoco.mj_resetData(self.model, self.data)
        self.schedule = schedule
        self.steps = 0
        bump_rng, error_rng, self._overturn_rng = rng.spawn(3)
        self.actuators = Actuators(robot, error_rng)
        self.imu_errors = ImuErrors(robot, error_rng)
        self.push_velocity = 0.0
        self._pending_push = 0.0
        self._hanging_height = 0.0
        self._harness_height = 0.0
        self.faults: Faults = {}
        self.ground.set_stairs(None)
        self.set_faults({})
        position_noise = robot.reset["position"] * rng.standard_normal(self.model.nq)
        velocity_noise = robot.reset["velocity"] * rng.standard_normal(self.model.nv)
        self.data.qvel[self.kinematics.dofs] += velocity_noise
        self.ground.randomize_bumps(bump_rng)
        self.data.qpos[:] = self._initial_pose.sample_pose(position_noise)
        if self.ground.is_uneven:
            self.ground.measure_terrain()
        if schedule.get(0, {}).get("overturn"):  # The first state must show it.
            self._overturn_robot()
            self.schedule = schedule | {0: schedule[0] | {"overturn": 0}}
        self.strength = np.ones(len(robot.joints))
        self.applied = np.zeros(len(robot.joints))

    def set_state(self, state: np.ndarray) -> None:
        """Sets the true state, raising the robot if it would penetrate uneven terrain.

        Args:
            state: (layout.size,) measured state, whose height is relative to the ground.
        """
        kinematics = self.kinematics
        data = self.data
        positions, velocities = np.split(state, [len(kinematics.qpos)])
        data.qpos[kinematics.qpos] = positions
        data.qvel[kinematics.dofs] = velocities
        if not self.robot.base:
            data.qvel[:3] = self._compute_base_rotation() @ data.qvel[:3]
        height = data.qpos[self._height_qpos]
        data.qpos[self._height_qpos] = height + self.ground.mean_height
        if self.ground.is_uneven:
            self.ground.measure_terrain()
            data.qpos[self._height_qpos] = height + self.ground.mean_height
            self._initial_pose.resolve_penetration(data.qpos, np.inf)

    def step(self, setpoint: Setpoint) -> None:
        """Applies this step's scheduled faults, and follows `setpoint` for one control period.

        Raises:
            SimulationError: If `setpoint` is not finite, the simulation diverges, or the robot
                falls below the ground.
        """
        setpoint.validate_values(self.robot.joints)
        if self.steps in self.schedule:
            self.set_faults(self.faults | self.schedule[self.steps])
        model = self.model
        data = self.data
        actuators = self.actuators
        dofs = self._joint_dofs
        if self.ground.bump_height:
            self.ground.recentre_bumps(data.xpos[self.kinematics.trunk, :2])
        self.strength = actuators.compute_strength(self.steps * self.robot.dt)
        rotor_inertias = model.dof_armature[dofs]
        torque_sum = 0 * self.applied
        timestep = self._timestep
        rates = data.qvel[dofs]
        for active_setpoint in actuators.command_delay.advance_period(
            setpoint, self._substep_count
        ):
            commanded_torques = actuators.compute_commanded_torques(
                active_setpoint, data.qpos[self._joint_qpos], rates
            )
            motor_torques = actuators.apply_torque_lag(self.strength * commanded_torques, timestep)
            link_torques = actuators.apply_backlash(motor_torques, rotor_inertias, timestep)
            data.qfrc_applied[dofs] = link_torques
            self._step_physics()
            torque_sum += link_torques
            previous_rates = rates
            rates = data.qvel[dofs]
            actuators.update_velocity_filter(rates - previous_rates, timestep)
        self.applied = torque_sum / (self._substep_count * self.robot.limits)
        self.push_velocity = self._pending_push
        self._pending_push = 0.0
        self._check_stability()
        if self.ground.is_uneven:
            self.ground.measure_terrain()
        self._check_height()
        self.steps += 1

    def set_faults(self, faults: Faults) -> None:
        """Replaces the active faults. One of `IMPULSE_KEYS` acts once, and does not stay active.

        Raises:
            SettingError: If a fault cannot act on this model. Nothing is changed then.
        """
        self.fault_validator.validate_faults(faults)
        if any(self.faults.get(name, 0) != faults.get(name, 0) for name in STAIRS_KEYS):
            self._replace_stairs(faults)
        self.faults = filter_active_faults(faults)
        if self.faults.pop("overturn", 0):
            self._overturn_robot()
        self._apply_push(self.faults.pop("push", 0))
        angles = self.data.qpos[self._joint_qpos]
        self.actuators.set_faults(faults, angles, self.steps * self.robot.dt)
        self.ground.set_bumps(get_fault_value(faults, "bumps"))
        self._set_locks(get_joint_fault_values(faults, self.robot.joints, "lock"), angles)

        self._substep_count = count_substeps(self.kinematics, get_fault_value(faults, "timestep"))
        self._timestep = self.robot.dt / self._substep_count
        self.model.opt.timestep = self._timestep
        self._model_faults.apply_faults(faults)
        self._is_gravity_tilted = bool(self.model.opt.gravity[:2].any())
        self._set_hanging_height(get_fault_value(faults, "hanging") or self._harness_height)

    def set_harness_height(self, height: float) -> None:
        """Lifts and holds the base as `hanging` does, but not as a fault; 0 releases it."""
        self._harness_height = height
        self.set_faults(self.faults)

    def _step_physics(self) -> None:
        """Advances `data` by one time step. A benchmark overrides it with another engine."""
        mujoco.mj_step(self.model, self.data)

    def _check_stability(self) -> None:
        fastest_dof = abs(self.data.qvel).argmax()
        velocity = self.data.qvel[fastest_dof]
        if not abs(velocity) < MAX_STABLE_VELOCITY:  # Also true for NaN.
            joint = self.model.joint(self.model.dof_jntid[fastest_dof]).name or "the base"
            raise SimulationError(
                f"the physics of {self.robot.mjcf} is unstable: at step {self.steps}, "
                f"{joint} has a velocity of {velocity:.3g}; "
                "shorten its timestep, add armature or lower the torque limits"
            )

    def _check_height(self) -> None:
        height = self.data.xpos[self.kinematics.trunk, 2] - self.ground.mean_height
        if height < self._min_height:
            x, y, z = self.data.xpos[self.kinematics.trunk]
            raise SimulationError(
                f"the robot fell through the ground of {self.robot.mjcf}, or off its edge: at step "
                f"{self.steps}, its base is at x={x:.2f}, y={y:.2f}, z={z:.2f} m; "
                "extend the ground, or add a plane below it"
            )

    def _replace_stairs(self, faults: Faults) -> None:
        """Starts a new flight, or none. A robot on the old flight is moved onto the floor."""
        state = self.state
        was_on_stairs = self.ground.stairs
        self.ground.set_stairs(Stairs.from_faults(faults, self.robot, state))
        if was_on_stairs:
            self.set_state(state)
            self._initial_pose.resolve_penetration(self.data.qpos, np.inf)

    def _overturn_robot(self) -> None:
        pose = self.state[: len(self.kinematics.qpos)]
        pose = sample_overturned_pose(self.kinematics, pose, self._overturn_rng)
        pose[self._height_index] += self.ground.mean_height + self.ground.terrain_offsets.max()
        self.data.qpos[self.kinematics.qpos] = pose
        self.data.qvel[:] = 0

    def _set_locks(self, lock_mask: np.ndarray, angles: np.ndarray) -> None:
        """Locks the joints in `lock_mask` at `angles`. An already locked joint keeps its angle."""
        was_locked = self.data.eq_active[self._lock_ids]
        old_targets = self.model.eq_data[self._lock_ids, 0]
        new_targets = angles - self.model.qpos0[self._joint_qpos]
        self.model.eq_data[self._lock_ids, 0] = np.where(was_locked, old_targets, new_targets)
        self.data.eq_active[self._lock_ids] = lock_mask

    def _set_hanging_height(self, height: float) -> None:
        """Lifts the base by a total of `height` m and welds it to the world; 0 releases it."""
        data = self.data
        trunk = self.kinematics.trunk
        if height and height != self._hanging_height:
            data.qpos[self._height_qpos] += height - self._hanging_height
            data.qvel[self.kinematics.dofs[: self.robot.body.size]] = 0
            mujoco.mj_kinematics(self.model, data)
            self._weld_pose = (*data.xpos[trunk], *data.xquat[trunk])
        if height:  # Each change of the faults resets the constraint to the model's own pose.
            self.model.eq_data[self._weld_id, 3:10] = self._weld_pose
        data.eq_active[self._weld_id] = height > 0
        self._hanging_height = height

    def _apply_push(self, velocity: float) -> None:
        """Adds `velocity` (m/s) to the base: forward if it is planar, otherwise to its left."""
        self._pending_push += velocity
        if self.robot.base:
            self.data.qvel[self.kinematics.dofs[0]] += velocity
        else:
            yaw = quaternion_to_euler(self.data.qpos[3:7])[2]
            self.data.qvel[:2] += velocity * np.array([-math.sin(yaw), math.cos(yaw)])

    def _compute_base_rotation(self) -> np.ndarray:
        """Returns the rotation (3, 3) from a floating base's frame to the world frame."""
        matrix = np.empty(9)
        mujoco.mju_quat2Mat(matrix, self.data.qpos[3:7])
        return matrix.reshape(3, 3)

    def _add_fault_elements(self, spec: mujoco.MjSpec) -> None:
        """Adds a weld for `hanging`, the ground's geoms, and a `lock` for each joint."""
        trunk = spec.bodies[self.kinematics.trunk]
        trunk.name = trunk.name or "mbmrl_trunk"
        weld = spec.add_equality(
            type=mujoco.mjtEq.mjEQ_WELD,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            name1="world",
            name2=trunk.name,
            active=False,
        )
        weld.data[:10] = 0
        add_ground_geoms(spec, self.kinematics)
        for joint in self.robot.joints:
            lock = spec.add_equality(
                type=mujoco.mjtEq.mjEQ_JOINT, name1=joint, active=False, **LOCK_SOLVER_PARAMETERS
            )
            lock.data[:] = 0
