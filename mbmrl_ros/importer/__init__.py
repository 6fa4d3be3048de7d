"""Derives a robot file, a config and a model of plain shapes from a maker's MJCF or URDF file."""
