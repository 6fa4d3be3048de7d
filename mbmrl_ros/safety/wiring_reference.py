"""Detects a torque robot's wiring errors by comparing its probe with a simulated one."""

from functools import partial

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.safety.motion_generator import MotionGenerator, ProbeTrace
from mbmrl_ros.safety.wiring_analysis import Correction, Finding, WiringAnalyzer
from mbmrl_ros.sensors.state_assembly import SensorSample
from mbmrl_ros.sim.plant import Plant


def compare_with_simulation(
    analyzer: WiringAnalyzer, robot: Robot, seconds: float, signs: tuple[int, ...]
) -> list[Finding]:
    """Compares how each perturbation moves the other joints and the base with a simulation.

    The robot is simulated both on the floor and hanging, and the better match is used.

    Args:
        analyzer: The analysis of the measured probe.
        robot: The robot description.
        seconds: Duration of each perturbation in that probe.
        signs: Directions of the perturbations in that probe.

    Returns:
        The wiring errors that explain the difference.
    """
    measured = _extract_coupling(analyzer.responses)
    results = []
    for faults in ({}, {"hanging": 0.3}):
        plant = Plant(robot)
        plant.set_faults(faults)
        trace = _simulate_probe(plant, seconds, signs)
        expected = _extract_coupling(WiringAnalyzer(plant.kinematics, trace).responses)
        compute_error = partial(_compute_distance, expected)
        results.append(analyzer.select_corrections(measured, compute_error, _apply_to_both_axes))
    findings, _ = min(results, key=lambda result: result[1])
    return findings


def _extract_coupling(responses: np.ndarray) -> np.ndarray:
    """Pads `responses` (joints + 3, joints) to a square matrix, and zeroes its diagonal."""
    return np.pad(responses, ((0, 0), (0, 3))) * (1 - np.eye(len(responses)))


def _compute_distance(expected: np.ndarray, coupling: np.ndarray) -> float:
    return float(np.linalg.norm(coupling - expected))


def _apply_to_both_axes(correction: Correction, coupling: np.ndarray) -> np.ndarray:
    """Corrects the commands (columns) and the readings (rows) of a coupling matrix."""
    return correction(correction(coupling).T).T


def _simulate_probe(plant: Plant, seconds: float, signs: tuple[int, ...]) -> ProbeTrace:
    """Lets the unpowered `plant` settle for 2 s, and then probes its joints."""
    robot = plant.robot
    for _ in range(robot.count_steps(2)):
        plant.step(Setpoint.from_effort(0 * robot.limits))
    generator = MotionGenerator(
        plant.kinematics, lambda: SensorSample(plant.steps * robot.period, plant.state)
    )
    probe = generator.probe_joints(seconds, signs)
    try:
        while True:
            plant.step(next(probe))
    except StopIteration as stop:
        return stop.value
