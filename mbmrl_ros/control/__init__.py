"""The controller, its control loop, delay estimation and fault diagnosis."""
