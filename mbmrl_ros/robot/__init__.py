"""The robot: its description, state layout, kinematics and faults."""
