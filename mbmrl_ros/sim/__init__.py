"""Simulation: the MuJoCo plant, actuators, terrain and the Gymnasium environment."""
