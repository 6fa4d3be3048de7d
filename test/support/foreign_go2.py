"""A Go2 with Unitree's published joint values, stepped without the package's simulator."""

import mujoco
import numpy as np

from mbmrl_ros.robot.mjcf import resolve_mjcf_path

TIMESTEP = 0.002


def build_model(robot, payload, step_height, damping):
    spec = mujoco.MjSpec.from_file(str(resolve_mjcf_path(robot.mjcf)))
    if payload:
        spec.body("base_link").add_body(
            pos=(0.02, 0.13, 0.03),
            ipos=(0, 0, 0),
            mass=payload,
            inertia=3 * [0.01],
            explicitinertial=True,
        )
    if step_height:
        box = mujoco.mjtGeom.mjGEOM_BOX
        spec.worldbody.add_geom(type=box, pos=(11, 0, 0), size=(10, 10, step_height))
    model = spec.compile()
    model.opt.timestep = TIMESTEP
    model.dof_armature[6:] = 0.01
    model.dof_frictionloss[6:] = 0.2
    model.dof_damping[6:] = damping
    return model


def walk_forward(
    controller, robot, torque_lag=0, velocity_filter=0, payload=0, step_height=0, damping=0.1
):
    """Commands 1 m/s for 8 s, and returns each step's diagnosis and the distance (m) walked."""
    model = build_model(robot, payload, step_height, damping)
    data = mujoco.MjData(model)
    data.qpos[:] = np.r_[0, 0, 0.29, 1, 0, 0, 0, robot.stance_angles]
    filtered_rates = np.zeros(12)
    rng = np.random.default_rng(0)
    diagnoses = []
    for _ in range(400):
        gyro = data.qvel[3:6] + rng.normal(0, 0.02, 3)
        rates = filtered_rates + rng.normal(0, 0.1, 12)
        observation = np.r_[0, data.qpos[3:], 0, 0, 0, gyro, rates, 0, 0, 0, 1, 0, 0]
        setpoint = robot.drive.to_setpoint(controller.act(observation))
        for _ in range(round(robot.dt / TIMESTEP)):
            torques = setpoint.compute_torques(data.qpos[7:], data.qvel[6:])
            torque_errors = torques.clip(-robot.limits, robot.limits) - data.qfrc_applied[6:]
            data.qfrc_applied[6:] += torque_errors * TIMESTEP / (TIMESTEP + torque_lag)
            mujoco.mj_step(model, data)
            rate_errors = data.qvel[6:] - filtered_rates
            filtered_rates += rate_errors * TIMESTEP / (TIMESTEP + velocity_filter)
        diagnoses.append(controller.diagnosis)
    return diagnoses, data.qpos[0]
